import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coweave_analysis.errors import InputError
from coweave_analysis.export import plain, to_arrow, write_table
from tests.serving import read_workbook

FORMULAS = ["=1+1", "+cmd|x", "-2+A1", "@SUM(A1)", " =A1"]
TEXT = ["007", "1e5", "-", "+/-", "-1.5", "{=A1}", "<r>a&b</r>", "http://example.invalid", 'a,"b"\nc', "β"]
FRAME = pd.DataFrame({"=id": FORMULAS + TEXT, "value": [-0.1, np.nan, np.inf, *np.arange(12) / 3]})


def written(frame, folder, format):
    write_table(to_arrow(frame), folder / f"table.{format}", format)
    return folder / f"table.{format}"


@pytest.mark.parametrize(("format", "separator"), [("csv", ","), ("tsv", "\t")])
def test_delimited_files_defuse_formulas_and_change_nothing_else(tmp_path, format, separator):
    path = written(FRAME, tmp_path, format)
    back = pd.read_csv(path, sep=separator, dtype={"'=id": str})
    assert list(back["'=id"]) == [f"'{text}" for text in FORMULAS] + TEXT
    np.testing.assert_allclose(back.value, FRAME.value, rtol=1e-15)


def test_plain_text_is_not_quoted(tmp_path):
    frame = pd.DataFrame({"feature": ["a", None], "color": pd.Categorical(["red", "=x"]), "module": [1, 0]})
    assert written(frame, tmp_path, "csv").read_text() == "feature,color,module\na,red,1\n,'=x,0\n"


def test_a_workbook_holds_text_as_text_and_numbers_as_numbers(tmp_path):
    back = read_workbook(written(FRAME, tmp_path, "xlsx").read_bytes())
    assert list(back["=id"]) == FORMULAS + TEXT
    assert back.value[0] == -0.1 and back.value[1] == "" and back.value[2] == "inf"


def test_a_table_too_large_for_excel_is_refused(tmp_path):
    with pytest.raises(InputError, match="Use csv or parquet"):
        written(pd.DataFrame({"x": np.zeros(1_048_576)}), tmp_path, "xlsx")


def test_parquet_and_json_keep_ids_unchanged(tmp_path):
    pd.testing.assert_frame_equal(pd.read_parquet(written(FRAME, tmp_path, "parquet")), FRAME)
    rows = json.loads(written(FRAME, tmp_path, "json").read_text())
    assert [row["=id"] for row in rows] == FORMULAS + TEXT
    assert [row["value"] for row in rows[:3]] == [-0.1, None, None]


@pytest.mark.parametrize("format", ["csv", "tsv", "json", "parquet", "xlsx"])
def test_a_table_without_rows_can_be_written(tmp_path, format):
    assert written(FRAME.iloc[:0], tmp_path, format).stat().st_size > 0


@given(st.recursive(st.floats() | st.floats().map(np.float64) | st.booleans().map(np.bool_), st.lists))
def test_plain_values_are_strict_json(value):
    assert json.loads(json.dumps(plain({1: value}), allow_nan=False)) == {"1": plain(value)}
