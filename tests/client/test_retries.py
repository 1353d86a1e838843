import io

import httpx2
import pandas as pd
import pytest

from coweave_client import ApiError, CoweaveError, connection
from coweave_client.client import _index_holds_ids, _query_value


def scripted(monkeypatch, *answers):
    """A connection that gets these answers, with the key and body of each try, and its pauses."""
    tries, pauses, script = [], [], iter(answers)

    class Transport(httpx2.BaseTransport):
        def handle_request(self, request):
            tries.append((request.headers.get("idempotency-key"), b"".join(request.stream)))
            if isinstance(answer := next(script), Exception):
                raise answer
            return answer

    monkeypatch.setattr(connection.time, "sleep", pauses.append)
    made = connection.Connection("http://localhost", "key")
    made.http = httpx2.Client(base_url=made.url, transport=Transport())
    return made, tries, pauses


def test_a_post_is_sent_again_whole_and_with_one_key(monkeypatch):
    busy = httpx2.Response(429, headers={"Retry-After": "7"})
    answers = httpx2.ReadError("lost"), busy, httpx2.Response(503), httpx2.Response(202, json=1)
    made, tries, pauses = scripted(monkeypatch, *answers)
    assert made.call("POST", "/v1/datasets", content=io.BytesIO(b"file")) == 1
    assert tries == [(tries[0][0], b"file")] * 4 and tries[0][0] and pauses[1] >= 7


@pytest.mark.parametrize(
    "answer", [httpx2.Response(422), httpx2.Response(429, headers={"Retry-After": "999"})]
)
def test_a_refusal_or_too_long_a_wait_is_raised_at_once(monkeypatch, answer):
    made, _, pauses = scripted(monkeypatch, answer)
    with pytest.raises(ApiError):
        made.call("POST", "/v1/jobs")
    assert not pauses


def test_scrambled_row_numbers_are_not_taken_for_sample_ids():
    table = pd.DataFrame({"id": [1, 2, 3], "age": [30, 20, 20]}).sort_values("age")
    assert not _index_holds_ids(table, "samples")
    assert not _index_holds_ids(table.rename(columns={"id": "entrez"}), "matrix")


def test_numbers_in_a_list_option_are_sent_as_text():
    assert _query_value([-999, "x"]) == '["-999", "x"]'


def test_a_malformed_key_is_refused_without_being_shown():
    with pytest.raises(CoweaveError) as refused:
        connection.find_service("http://localhost", "hush\nhush", None)
    assert "hush" not in str(refused.value)
