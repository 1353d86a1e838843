"""Which cells of a plain table are values, and what is said of those that cannot be."""

import numpy as np
import pandas as pd
import pytest

from tests.readers.files import frame_of, noted, rows_of


def table(n_rows=30, names=("ctrl", "heat", "cold", "salt", "dark"), ids="g{}"):
    values = np.random.default_rng(0).normal(8, 2, (n_rows, len(names))).round(3)
    return pd.DataFrame(values, pd.Index(map(ids.format, range(n_rows)), name="gene"), list(names))


def test_annotation_is_known_by_text_or_by_name(read):
    text = "probe,score,symbol,LocusLinkID,loc,CHROMOSOME,StartPosition,a,b,Length,Total\n"
    matrix = read(text + "p1,0.5,TP53,7157,7_23_cM,16,509,1,2,900,3\np2,0.7,MYC,,7_24_cM,4,115,3,4,800,7\n")
    assert rows_of(matrix) == {"p1": [1, 2], "p2": [3, 4]}
    assert matrix.annotation.shape == (2, 8)
    assert matrix.annotation["LocusLinkID"].to_csv(index=False, header=False).split()[0] == "7157"


def test_annotation_may_follow_the_values(read):
    frame = table()
    assert frame_of(read(frame.assign(symbol="x", score=1.5).to_csv())).equals(frame)


@pytest.mark.parametrize("word", ["low", "<0.5", "1.2.3", "3 4", "Inf", "-Inf", "1e999"])
@pytest.mark.parametrize(("n_rows", "row"), [(2, 0), (30, 29), (3000, 2500)])
def test_one_bad_cell_never_turns_samples_into_annotation(refusal, word, n_rows, row):
    frame = table(n_rows).astype(object)
    frame.iloc[row, 2] = word
    error = refusal(frame.to_csv())
    assert error.code == "bad_cell"
    assert f"row {row + 2} ('g{row}'), column 'cold'" in error.message


@pytest.mark.parametrize("names", [("S1", "S2", "S3", "S4", "S5"), ("ctrl", "heat", "cold", "salt", "dark")])
def test_a_failed_sample_does_not_hide_the_samples_before_it(refusal, names):
    frame = table(names=names).assign(**{names[2]: "failed"})
    assert names[2] in refusal(frame.to_csv()).message


def test_bad_cells_have_ways_out(read):
    text = "gene,note,a,b\ng1,1,<LOD,-999\ng2,x,-Inf,2\ng3,3,4,5\n"
    matrix = read(text, missing="<lod,-999,-inf", annotation_columns="note")
    assert rows_of(matrix) == {"g1": [None, None], "g2": [None, 2], "g3": [4, 5]}
    assert list(matrix.annotation["note"]) == ["1", "x", "3"]


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("gene,a,b\ng1,1,2\ng2,3\ng3,4,5\n", "ragged_row", "Row 3"),
        ("gene,a,b\ng1,1,2\ng2,3,4\ng3", "ragged_row", "Row 4"),
        ("gene,a,b\ng1,1,2\ng2,3,5,4\ng3,4,5\n", "ragged_row", "Row 3"),
        ('gene,a,b\ng1,1,2\n"g2,3,4\ng3,4,5\n', "unclosed_quote", "row 3"),
        ('gene,a,b\ng1,1,2\n"g2,3,4\ng3",4,5\ng4,1,2\n', "unclosed_quote", "row 3"),
        ("gene,a,b,a\ng1,1,2,3\n", "duplicate_samples", "'a'"),
        ("gene,a,,c\ng1,1,2,3\n", "unnamed_column", "Column 3"),
        ("TP53,1.5,2.5\nMYC,3.5,4\n", "no_header", "header_row"),
        ("S1,S2,S3\n1,2,3\n4,5,6\n", "no_id_column", "'S1'"),
        ("gene,sample,value\ng1,a,1\ng1,b,2\ng2,a,3\ng2,b,4\n", "long_table", "Pivot"),
        ("snp,a,b\nrs1,AA,AB\nrs2,BB,AB\n", "no_values", "kind=samples"),
        ("gene,a,b\n", "empty_file", "no rows"),
        ("", "empty_file", "no rows"),
    ],
)
def test_refusals_name_their_cause(refusal, text, code, words):
    error = refusal(text)
    assert error.code == code and words in error.message


@pytest.mark.parametrize(
    ("text", "features", "samples"),
    [
        ("gene,1,2,3\n1,5,6,7\n2,8,9,1\n", ["1", "2"], ["1", "2", "3"]),
        (",1,2\n7157,5,6\n672,8,9\n", ["7157", "672"], ["1", "2"]),
        ("1,2\ng1,5,6\ng2,8,9\n", ["g1", "g2"], ["1", "2"]),
        ("gene,0.5,1.50\n1.10,5,6\n1.1,8,9\n", ["1.10", "1.1"], ["0.5", "1.50"]),
        ("heat,cold,gene\n79,18,TP53\n20,32,MYC\n", ["TP53", "MYC"], ["heat", "cold"]),
        ("chr,start,peak,a\n1,5,p1,2\n1,9,p2,3\n1,20,p3,4\n", ["p1", "p2", "p3"], ["a"]),
        ("gene,a,b\n#1,5,6\n'=x,1,2\n5' \"UTR\",8,9\n", ["#1", "=x", '5\' "UTR"'], ["a", "b"]),
        ("gene,a,b\nNA,1,2\ng1,5,6\n,1,2\nNA,8,9\n", ["g1"], ["a", "b"]),
        ("gene,a,b,c\ng1,,,\ng2,,,1\ng3,,1,\ng4,1,,\n", ["g1", "g2", "g3", "g4"], ["a", "b", "c"]),
        ("gene,a,b,empty\ng1,1,2,\n", ["g1"], ["a", "b"]),
        ("gene,a,b,symbol\ng1,1,2,x\ng2,3,4\n", ["g1", "g2"], ["a", "b"]),
    ],
)
def test_ids(read, text, features, samples):
    matrix = read(text)
    assert (list(matrix.features), list(matrix.samples)) == (features, samples)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"scale": "log"}, [2, 2, None]),
        ({"scale": "counts"}, [4, 2, None]),
        ({"scale": "codes"}, [1, None, None]),
        ({"duplicates": "highest_mean"}, [3, 2, None]),
    ],
)
@pytest.mark.parametrize("turned", [False, True])
def test_duplicate_features(read, options, expected, turned):
    frame = pd.DataFrame([[1, None, None], [5, 6, 7], [3, 2, None]], ["x", "y", "x"], ["a", "b", "c"], float)
    text = (frame.T if turned else frame).to_csv()
    matrix = read(text, orientation="samples_in_rows" if turned else "auto", **options)
    assert rows_of(matrix) == {"x": expected, "y": [5, 6, 7]}
    assert noted(matrix, "more than once", "'x'")


def test_genes_turned_into_dates_are_reported_and_kept_apart(read):
    ids = ["1-Mar", "1-Mar", "44806", "SEPT7", "MARCH5", "DEC1", "Oct4", "a", "b"]
    matrix = read("gene,a\n" + "".join(f"{gene},{n}\n" for n, gene in enumerate(ids)))
    assert matrix.values.tolist() == [list(range(9))]
    assert noted(matrix, "dates: '1-Mar', '1-Mar', '44806'. ")


def test_a_sheet_of_traits_and_measurements_is_split(reading):
    text = "mouse,m1,batch,group,m2,m3\na,1,1,case,2,3\nb,4,2,None,5,6\n"
    found = reading(text, trait_columns="group,batch", column_types="batch:categorical")
    assert rows_of(found.dataset) == {"m1": [1, 4], "m2": [2, 5], "m3": [3, 6]}
    assert found.companions["samples"].frame.to_dict("list") == {
        "batch": ["1", "2"],
        "group": ["case", "None"],
    }


def test_trait_rows_below_the_header_are_split(reading, refusal):
    text = "metabolite,a,b\nDiet,lean,rich\nLabel,0,1\nm1,1,2\nm2,3,4\nm3,5,6\n"
    assert "trait_columns" in refusal(text).message
    found = reading(text, trait_columns="Diet")
    assert rows_of(found.dataset) == {"m1": [1, 2], "m2": [3, 4], "m3": [5, 6]}
    assert found.companions["samples"].frame.to_dict("list") == {"Diet": ["lean", "rich"], "Label": [0, 1]}


def test_the_word_sample_in_the_corner_turns_only_a_sheet_with_groups(reading):
    assert list(reading("sample,a,b\ng1,1,2\ng2,3,4\n").dataset.samples) == ["a", "b"]
    found = reading("sample,m1,m2,m3,group\na,1,2,3,x\nb,3,4,5,x\n")
    assert list(found.dataset.samples) == list(found.companions["samples"].frame.index) == ["a", "b"]


def test_a_sample_table_settles_orientation_at_upload(read, refusal):
    traits = read("sample,age\na,1\nb,2\npos,3\n", "samples")
    turned = read(",x,x,length\na,1,3,5\nb,2,4,6\n", samples=traits, scale="log")
    assert rows_of(turned) == {"x": [2, 3], "length": [5, 6]}
    assert list(read("gene,a,b,pos\ng1,1,2,3\n", samples=traits).samples) == ["a", "b", "pos"]
    assert refusal(",x,y\na,1,2\nb,2,4\na,5,6\n", samples=traits).code == "duplicate_samples"
    assert refusal("gene,c,d\ng1,1,2\n", samples=traits).code == "no_shared_samples"
