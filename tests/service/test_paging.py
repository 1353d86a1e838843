import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from coweave_service.downloads import TableOptions
from coweave_service.tables import _take


@pytest.mark.parametrize(
    ("offset", "limit"), [(0, None), (65_530, 20), (70_000, 3), (149_999, 9), (10**9, 1)]
)
def test_rows_are_taken_across_batches(tmp_path, offset, limit):
    table = pa.table({"n": range(150_000)})
    pq.write_table(table, tmp_path / "table")
    with pq.ParquetFile(tmp_path / "table") as file:
        rows = TableOptions(offset=offset, limit=limit).rows(*table.shape)
        assert _take(file, rows) == table.slice(offset, limit)
