import json

import pytest

from coweave_analysis.errors import InputError
from coweave_analysis.validation import read_json, read_spec


@pytest.mark.parametrize(
    "text",
    [
        b'{"network": {"power": 3}, "network": {"deep_split": 1}}',
        b'{"steps": [{"network": 1, "network": 2}]}',
    ],
)
def test_a_repeated_key_is_refused(text):
    with pytest.raises(InputError, match="'network' twice"):
        read_json(text)


def test_a_spec_with_too_many_values_is_refused_before_they_are_checked():
    assert len(read_json(json.dumps({"traits": [1] * 99_000}).encode())["traits"]) == 99_000
    with pytest.raises(InputError, match="limit is 100,000") as caught:
        read_json(json.dumps({"traits": [1] * 60_000, "more": {"x": [1] * 60_000}}).encode())
    assert caught.value.code == "too_large"


@pytest.mark.parametrize("field", ["network", "labels"])
def test_a_group_that_is_no_object_is_explained_in_the_terms_of_json(field):
    with pytest.raises(InputError, match=r"should be a JSON object\.") as caught:
        read_spec({"kind": "wgcna", "matrix": "m", field: []})
    assert caught.value.field == field
