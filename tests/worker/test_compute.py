import gzip
import os
import tempfile

from coweave_worker.compute import carry_out
from coweave_worker.orders import ReadOrder, Success
from tests.serving import simulate


def test_a_readers_temporary_files_go_to_the_attempts_folder(tmp_path, monkeypatch):
    missing = str(tmp_path / "missing")
    monkeypatch.setattr(tempfile, "tempdir", missing)
    monkeypatch.setenv("TMPDIR", missing)
    # A compressed Parquet file is unpacked to a temporary one.
    (file := tmp_path / "raw").write_bytes(gzip.compress(simulate()[0].to_parquet()))
    assert isinstance(carry_out(ReadOrder(file, "matrix", None, {}, None, tmp_path / "main"), None), Success)
    assert os.environ["TMPDIR"] == str(tmp_path)
