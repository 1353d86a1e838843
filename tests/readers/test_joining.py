"""At submission the sample table has the last word."""

import numpy as np
import pandas as pd
import pytest

from coweave_analysis.dataset_files import load_outline, save_dataset
from coweave_analysis.datasets import Matrix, SampleTable
from coweave_analysis.errors import InputError
from coweave_analysis.joining import join_samples
from coweave_analysis.progress import Run
from tests.readers.files import rows_of


def matrix_of(samples, features=("g1", "g2")):
    values = np.arange(len(samples) * len(features), dtype=float).reshape(len(features), -1)
    return Matrix.from_frame(pd.DataFrame(values, list(features), list(samples)))


def table_of(ids, **id_columns):
    frame = pd.DataFrame({"age": np.arange(len(ids), dtype=float), **id_columns}, pd.Index(ids, dtype="str"))
    return SampleTable(frame=frame, types={"age": "continuous", **dict.fromkeys(id_columns, "id")})


def joined(matrix, table):
    run, join = Run(), join_samples(matrix, table)
    result = join.apply(matrix, run)
    assert result.samples.equals(join.table.frame.index) and len(result.features) == join.n_features
    return result, join, [warning.code for warning in run.warnings]


def numbers(count):
    return [str(n) for n in range(1, count + 1)]


def test_samples_join_by_id_and_the_rest_are_listed():
    matrix, join, codes = joined(matrix_of("cxa"), table_of(list("abc")))
    assert (list(matrix.samples), list(join.table.frame["age"]), rows_of(matrix)["g1"]) == (
        ["c", "a"],
        [2, 0],
        [0, 2],
    )
    assert (join.only_in_matrix, join.only_in_table, codes) == (["x"], ["b"], ["samples_not_in_table"])


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["X1.a", "TCGA.01", "a.b", "X007"], ["1-a", "TCGA-01", "a b", "007"]),
        (["1-a", "TCGA-01"], ["X1.a", "TCGA.01"]),
        (["s 1", "S2"], ["S1", "s2"]),
        (["HBR_1", "HBR_2"], ["/data/HBR_1.bam", "HBR_2.sorted.bam"]),
        (["a.CEL.gz", "b.CEL.gz"], ["a", "b"]),
    ],
)
def test_altered_ids_are_matched_and_reported(names, ids):
    matrix, _, codes = joined(matrix_of(names), table_of(ids[::-1]))
    assert (list(matrix.samples), codes) == (ids, ["ids_matched"])


@pytest.mark.parametrize(
    ("name", "ids"),
    [("A.1", ["A-1", "A+1"]), ("CD4+", ["CD4-"]), ("7", ["007"]), ("ab", ["AB", "Ab"]), ("A_1", ["A-1"])],
)
def test_doubtful_ids_are_not_matched(name, ids):
    assert join_samples(matrix_of(["s", name]), table_of(["s", *ids])).only_in_matrix == [name]


def test_another_id_column_is_used_when_the_first_matches_nothing():
    table = table_of(["m1", "m2", "m3"], number=["1", "2", "3"], array=["a", None, "c"])
    matrix, join, codes = joined(matrix_of("ca", features=numbers(3)), table)
    assert (list(matrix.samples), list(join.table.frame["age"]), codes) == (
        ["c", "a"],
        [2, 0],
        ["other_id_column"],
    )


def test_turning_loses_nothing(read, tmp_path):
    text = "id,weight,sex,Length,g1,RT\na,20,f,1,2,3.5\nb,30,m,4,5,6.5\n"
    table, matrix = table_of(["b", "a"]), read(text)
    assert list(matrix.samples) == ["g1"]
    turned, _, codes = joined(matrix, table)
    assert rows_of(turned) == rows_of(read(text, orientation="samples_in_rows"))
    assert set(turned.features) == {"Length", "g1", "RT"} and "matrix_turned" in codes
    save_dataset(matrix, tmp_path)
    assert join_samples(load_outline(lambda name: (tmp_path / name).read_bytes()), table).n_features == 3


def test_a_sample_named_like_annotation_is_restored(read):
    matrix, _, codes = joined(read("gene,length,POS,a\ng1,900,1,2\n"), table_of(["a", "POS"]))
    assert (list(matrix.samples), rows_of(matrix), codes) == (
        ["a", "POS"],
        {"g1": [2, 1]},
        ["columns_restored"],
    )


def test_rows_that_were_collapsed_are_duplicate_samples_once_turned(read):
    with pytest.raises(InputError, match="more than once: 'a'") as caught:
        join_samples(read("id,g1,g2\na,1,2\nb,3,4\na,5,6\n"), table_of(["a", "b"]))
    assert caught.value.code == "duplicate_samples"


@pytest.mark.parametrize(
    ("columns", "rows", "ids", "outcome"),
    [
        (numbers(10), numbers(500), numbers(10), False),
        (numbers(10), numbers(500), numbers(100), False),
        (numbers(500), numbers(10), numbers(10), True),
        (numbers(10), numbers(10), numbers(10), "ambiguous_orientation"),
        (numbers(30), numbers(50), numbers(50), "ambiguous_orientation"),
        (["a", "b"], numbers(500), numbers(10), "ambiguous_orientation"),
        (["a", "b"], ["C3", "F2", "TP53", "MYC", "EGFR"], ["C3", "F2", "A1", "B1"], "ambiguous_orientation"),
        (["a", "b"], ["g1", "g2"], ["c", "d"], "no_shared_samples"),
    ],
)
def test_orientation_is_refused_where_it_cannot_be_told(columns, rows, ids, outcome):
    try:
        found = join_samples(matrix_of(columns, rows), table_of(ids)).turned
    except InputError as error:
        found = error.code
    assert found == outcome


def test_a_declared_orientation_settles_a_tie(read):
    text = "id,1,2\n1,5,6\n2,7,8\n"
    assert not join_samples(read(text, orientation="features_in_rows"), table_of(numbers(2))).turned
    bare = SampleTable(frame=pd.DataFrame(index=pd.Index(numbers(2))), types={})
    assert not join_samples(read(text), bare).turned
