import asyncio
import os
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import select, update

from coweave_store import garbage, tasks
from coweave_store.models import DEFAULT_PROJECT, Dataset, Garbage, now
from coweave_store.objects import FolderObjects


def discard(store, *locations):
    with store.database.write() as session:
        for location in locations:
            tasks.discard(session, location)
    store.collect_garbage()


def test_a_received_stream_comes_back_whole_even_when_fetched_twice(store, tmp_path):
    content = os.urandom(17 * 2**20)

    async def chunks():
        for start in range(0, len(content), 300_000):
            yield content[start : start + 300_000]

    asyncio.run(store.objects.receive("uploads/a/raw", chunks()))
    assert len(store.objects.sizes("uploads/a")) == 3
    for _ in range(2):
        store.objects.download("uploads/a", tmp_path / "copy")
    assert [path.read_bytes() for path in (tmp_path / "copy").iterdir()] == [content]


def test_a_folder_comes_back_with_its_large_and_empty_files(store, tmp_path):
    files = {"large": os.urandom(11 * 2**20), "empty": b""}
    (tmp_path / "made").mkdir()
    for name, content in files.items():
        (tmp_path / "made" / name).write_bytes(content)
    store.objects.upload(tmp_path / "made", "outputs/a")
    store.objects.download("outputs/a", tmp_path / "copy")
    assert {path.name: path.read_bytes() for path in (tmp_path / "copy").iterdir()} == files


def test_a_location_is_a_folder_and_not_a_mere_prefix(store, tmp_path):
    for key in ("outputs/a/1/x", "outputs/a/1/deep/x", "outputs/a/10/x"):
        store.objects.put(key, b"12")
    store.objects.delete("outputs/a/1")
    store.objects.delete("outputs/a/1")
    assert store.objects.sizes("outputs") == {"outputs/a/10/x": 2}
    with pytest.raises(FileNotFoundError):
        store.objects.read("outputs/a/1/x")
    with pytest.raises(FileNotFoundError):
        store.objects.download("outputs/a/1", tmp_path)


def test_a_local_write_is_flushed_with_every_folder_that_leads_to_it(tmp_path, monkeypatch):
    flushed = {}
    monkeypatch.setattr(
        os, "fsync", lambda number: flushed.update({(s := os.fstat(number)).st_ino: s.st_size})
    )
    (source := tmp_path / "made").mkdir()
    (source / "table").write_bytes(b"12345")
    FolderObjects(tmp_path / "objects").upload(source, "outputs/a")
    path = Path(tmp_path, "objects/outputs/a/table")
    assert flushed == {step.stat().st_ino: step.stat().st_size for step in (path, *path.parents[:4])}


def test_an_attempt_that_never_heard_of_its_commit_cannot_discard_the_result(store):
    for attempt in ("won", "lost"):
        store.objects.put(f"outputs/{attempt}/main/x", b"1")
    with store.database.write() as session:
        fields = {"status": "ready", "kind": "matrix", "size_bytes": 1, "sha256": ""}
        session.add(Dataset(id="ds_1", project_id=DEFAULT_PROJECT, location="outputs/won/main", **fields))
    discard(store, "outputs/won", "outputs/lost", "outputs/lost")
    assert list(store.objects.sizes("outputs")) == ["outputs/won/main/x"]


def test_what_a_stale_attempt_writes_after_the_deletion_goes_in_a_second_pass(store):
    discard(store, "outputs/stale")
    store.objects.put("outputs/stale/main/x", b"1")
    store.objects.put("outputs/unknown/main/x", b"1")
    with store.database.write() as session:
        session.execute(update(Garbage).values(again_at=now() - timedelta(seconds=1)))
    store.collect_garbage()
    assert list(store.objects.sizes("outputs")) == ["outputs/unknown/main/x"]
    with store.database.read() as session:
        assert not session.scalars(select(Garbage)).all()


def test_deleting_waits_for_a_backup(store):
    store.objects.put("outputs/a/main/x", b"1")
    with store.database.lock(garbage.LOCK):
        discard(store, "outputs/a/main")
        assert store.objects.sizes("outputs")
    store.collect_garbage()
    assert not store.objects.sizes("outputs")
