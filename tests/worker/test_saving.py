import time

import pytest

from coweave_store.objects import FolderObjects
from coweave_store.outages import StorageUnavailableError, is_full, patiently
from coweave_worker.saving import Saver


class RefusingObjects(FolderObjects):
    """Answers each write as a full SeaweedFS does."""

    answer = "500 Internal Server Error: <Code>InternalError</Code>"
    down = False

    def upload(self, folder, location):
        raise StorageUnavailableError(self.answer)

    def stream(self, key):
        if self.down:
            raise StorageUnavailableError("Connection refused")
        return super().stream(key)


@pytest.fixture
def objects(tmp_path):
    objects = RefusingObjects(tmp_path)
    objects.put("input/values", b"values")
    return objects


def test_a_store_that_serves_reads_and_keeps_refusing_writes_is_full(objects, tmp_path):
    saver = Saver(objects, "input", 0.01)
    with pytest.raises(OSError) as raised:
        patiently(lambda: saver.save(tmp_path, "output"), 60)
    assert is_full(raised.value)


def test_a_store_that_is_down_or_just_back_is_waited_for(objects, tmp_path):
    saver = Saver(objects, "input", 0.2)
    for objects.down in (False, True, False):
        with pytest.raises(StorageUnavailableError):
            saver.save(tmp_path, "output")
        time.sleep(0.15)


def test_a_store_that_says_it_is_full_is_believed_at_once(objects, tmp_path):
    objects.answer = "507 Insufficient Storage"
    with pytest.raises(OSError, match="no more writes"):
        Saver(objects, "input", 60).save(tmp_path, "output")
