"""Ids and column types of sample tables."""

import pytest
from pydantic import ValidationError

from coweave_analysis.readers.options import ReadOptions
from tests.readers.files import column_of, noted


def one_column(name, cells):
    return f"sample\t{name}\n" + "".join(f"s{n}\t{cell}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (
            '"","Mice","Number","Mouse_ID"\n"1","F2_290",290,"306-4"\n"2","F2_291",291,"307-1"\n',
            ["F2_290", "F2_291"],
        ),
        ('"","array","age"\n"3","a",50\n"7","b",60\n', ["a", "b"]),
        (",group\n1,x\n2,y\n3,x\n4,y\n", ["1", "2", "3", "4"]),
        (",group\n101,x\n205,y\n", ["101", "205"]),
        (",sample\na,x1\nb,x2\n", ["a", "b"]),
        ("age,group,array\n41,x,a\n52,x,b\n", ["a", "b"]),
        ("patient,array\np1,a\np1,b\np2,c\n", ["a", "b", "c"]),
        ("id,sample\n1,tumour\n2,normal\n3,tumour\n4,normal\n", ["1", "2", "3", "4"]),
        ("id,site\n1,north\n2,south\n", ["1", "2"]),
        ("sample\nLiver 1\nLiver 2\n", ["Liver 1", "Liver 2"]),
        ("sample,age\n1.1,5\n1.10,6\n", ["1.1", "1.10"]),
        ("sample,age\n,years\na,5\nsample,age\nb,6\n", ["a", "b"]),
        ("sample,group,,\ns1,x,,see notes\ns2,y,,\n", ["s1", "s2"]),
        (",Mice,age\n,,days\n1,a,5\n2,b,6\n3,c,7\n", ["a", "b", "c"]),
        ("sample,age,note,sex\na,5\nb,6\nc,7\n", ["a", "b", "c"]),
    ],
)
def test_the_id_column_is_found(read, text, ids):
    assert list(read(text, "samples").frame.index) == ids


def test_duplicate_ids_are_refused_by_name_even_beside_a_unique_column(read, refusal):
    text = "Mice,tag\n" + "".join(f"m{n},t{at}\n" for at, n in enumerate([1, 2, 3, 4, 5, 6, 7, 8, 9, 3]))
    error = refusal(text, "samples")
    assert error.code == "duplicate_samples" and "'m3'" in error.message
    assert read(text, "samples", id_column="TAG").frame.index[0] == "t0"
    assert "Did you mean 'tag'" in refusal(text, "samples", id_column="tags").message


@pytest.mark.parametrize("text", ["S1,case\nS2,control\nS3,case\n", "ann,41\nbob,52\n"])
def test_a_table_without_header_does_not_lose_its_first_sample(refusal, text):
    assert refusal(text, "samples").code == "no_header"


@pytest.mark.parametrize(
    ("name", "cells", "kind", "values"),
    [
        ("lipid", [5, 3, 8], "continuous", [5, 3, 8]),
        ("Mouse_ID", [5, 3, 8], "id", ["5", "3", "8"]),
        ("subject", [1, 1, 2, 2], "categorical", ["1", "1", "2", "2"]),
        ("cage", ["01", "02", "01"], "categorical", ["01", "02", "01"]),
        ("diet", ["ND", "HFD", "none", "NA"], "categorical", ["ND", "HFD", "none", None]),
        ("status", ["+", "-", "-"], "categorical", ["+", "-", "-"]),
        ("level", [1.5, "n.d.", "\u22122"], "continuous", [1.5, None, -2]),
        ("stage", [1, 2, "2b", 1, 2, 1], "categorical", ["1", "2", "2b", "1", "2", "1"]),
        ("age", ["<50", ">=50", "<50"], "categorical", ["<50", ">=50", "<50"]),
        ("purity", ["45%", "7.5%"], "continuous", [45, 7.5]),
        ("time", ["6h", "24h", "6h"], "categorical", ["6h", "24h", "6h"]),
        ("weight", [f"{n} kg" for n in range(13)], "continuous", list(range(13))),
        ("comments", ["late", "late"], "text", ["late", "late"]),
        ("day", ["01/02/2024", "31/01/2024"], "date", ["2024-02-01", "2024-01-31"]),
        ("day", ["01/02/2024", "1/31/2024"], "date", ["2024-01-02", "2024-01-31"]),
        ("day", ["01/02/2024", "03/04/2024"], "date", ["01/02/2024", "03/04/2024"]),
        ("day", ["2 Jan 2024", ""], "date", ["2024-01-02", None]),
        ("Sac_Date", [45293, 45294], "date", ["2024-01-02", "2024-01-03"]),
    ],
)
def test_column_types(read, name, cells, kind, values):
    table = read(one_column(name, cells), "samples")
    assert (table.types[name], column_of(table, name)) == (kind, values)


@pytest.mark.parametrize("word", ["<0.5", "about 4", "4?", "Inf"])
def test_a_stray_in_a_numeric_trait_is_an_error_with_its_place(read, refusal, word):
    text = one_column("crp", [1.5, 2.5, word, 3.5])
    error = refusal(text, "samples")
    assert error.code == "bad_cell" and f"{word!r} in row 4 ('s2'), column 'crp'" in error.message
    table = read(text, "samples", missing=[word])
    assert column_of(table, "crp") == [1.5, 2.5, None, 3.5] and noted(table, "missing", word)


def test_declared_types(read, refusal):
    table = read(one_column("batch", ["1.0", "2.0", ""]), "samples", column_types="batch:categorical")
    assert (column_of(table, "batch"), table.declared) == (["1", "2", None], {"batch"})
    assert refusal(one_column("x", "ab"), "samples", column_types={"x": "continuous"}).code == "bad_cell"
    assert refusal(one_column("x", "ab"), "samples", column_types={"y": "id"}).field == "column_types"


def test_samples_in_columns(read):
    table = read("trait,a,b,c\ngroup,x,y,x\nage,1,2,3\n", "samples", orientation="features_in_rows")
    assert (list(table.frame.index), column_of(table, "age")) == (["a", "b", "c"], [1, 2, 3])


def test_options_read_the_same_from_a_query_and_from_json():
    expected = ReadOptions(column_types={"a:b": "id", "c": "date"}, missing=["-9", "x"], header_row=2)
    assert ReadOptions(column_types="a:b:id, c:date", missing="-9,x", header_row="2") == expected
    assert (
        ReadOptions(column_types='{"a:b": "id", "c": "date"}', missing='["-9", "x"]', header_row=2)
        == expected
    )
    assert ReadOptions(column_types=["a:b:id", "c:date"], missing=["-9", "x"], header_row=2) == expected


@pytest.mark.parametrize("fields", [{"column_types": "age"}, {"column_types": "{"}, {"encoding": "rot13"}])
def test_bad_options(fields):
    with pytest.raises(ValidationError):
        ReadOptions(**fields)
