"""The stored form of data sets, and reading back what we write."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from coweave_analysis import export
from coweave_analysis.dataset_files import content_frame, describe, load_dataset, load_outline, save_dataset
from coweave_analysis.datasets import Matrix, MatrixOutline
from coweave_analysis.errors import InputError
from tests.readers import files

EXAMPLES = {
    "matrix": "gene,symbol,length,feature,-b\n007,,900,0.30000000000000004,\n=x,MYC,,1e-300,2.5\n",
    "samples": "mouse,group,weight,note,day\n007,+/+,1.5,,2024-01-02\n@b,,,,\n",
    "annotation": "probe,module,gene\n007,1,a\n007,2,\n",
    "gene_sets": files.GMT,
}


@pytest.mark.parametrize("kind", EXAMPLES)
def test_stored_data_sets_come_back_the_same(read, tmp_path, kind):
    dataset = replace(read(EXAMPLES[kind], kind), lineage=({"step": "log2"},))
    save_dataset(dataset, tmp_path)
    loaded = load_dataset(tmp_path)
    assert json.dumps(describe(loaded)) == json.dumps(describe(dataset))
    pd.testing.assert_frame_equal(content_frame(loaded), content_frame(dataset))
    if kind == "matrix":
        assert loaded.annotation.to_csv() == dataset.annotation.to_csv() and loaded.layout == dataset.layout


@pytest.mark.parametrize("kind", EXAMPLES)
@pytest.mark.parametrize("format", ["csv", "tsv", "parquet"])
def test_downloads_read_back_the_same(read, tmp_path, kind, format):
    content = content_frame(read(EXAMPLES[kind], kind))
    export.write_table(export.to_arrow(content), tmp_path / "download", format)
    pd.testing.assert_frame_equal(content_frame(read((tmp_path / "download").read_bytes(), kind)), content)


def test_an_outline_needs_no_values(read, tmp_path):
    save_dataset(read(EXAMPLES["matrix"]), tmp_path)
    (tmp_path / "values.npy").unlink()
    outline = load_outline(lambda name: (tmp_path / name).read_bytes())
    assert type(outline) is MatrixOutline and list(outline.features) == ["007", "=x"]


def test_format_1_opens_and_a_later_format_is_refused(tmp_path):
    """Written out by hand, so that a change to `save_dataset` cannot hide a break with stored data."""
    record = {
        "format_version": 1,
        "kind": "matrix",
        "notes": [],
        "lineage": [],
        "scale": "log",
        "scale_source": "declared",
        "layout": {"settled": True, "repeated_rows": [], "set_aside": [], "features_if_turned": []},
        "tables": {
            "features": {"index": None, "columns": []},
            "samples": {"index": None, "columns": []},
            "annotation": {"index": None, "columns": ["symbol"]},
        },
    }
    tables = {"features": {"0": ["g"]}, "samples": {"0": ["a", "b"]}, "annotation": {"0": [0], "1": ["MYC"]}}
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
    np.save(tmp_path / "values.npy", [[1.5], [2.5]])
    (tmp_path / "dataset.json").write_text(json.dumps(record))
    matrix = load_dataset(tmp_path)
    assert isinstance(matrix, Matrix) and files.rows_of(matrix) == {"g": [1.5, 2.5]}
    assert matrix.annotation.at["g", "symbol"] == "MYC"
    (tmp_path / "dataset.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        load_dataset(tmp_path)
