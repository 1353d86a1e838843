import json
import logging

from coweave_store.keys import new_key
from coweave_store.logs import JsonLines


def test_a_line_holds_no_secret_and_no_message_that_could_quote_data():
    key, error = new_key(), ValueError("patient Smith")
    error.__cause__ = OSError("no route")
    message = f"{key} at redis://:hush@broker/0"
    record = logging.LogRecord("a", logging.ERROR, "", 0, message, (), (ValueError, error, None))
    line = json.loads(JsonLines().format(record))
    assert line["message"] == "[hidden] at redis://[hidden]@broker/0"
    assert [entry["error"] for entry in line["errors"]] == ["ValueError", "OSError: no route"]
