"""What must hold for any table, and for any damage to a file."""

import csv
import io
import math
import os
import random
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coweave_analysis.dataset_files import content_frame, load_dataset, save_dataset
from coweave_analysis.datasets import Matrix
from coweave_analysis.errors import InputError
from coweave_analysis.readers import delimited, head
from coweave_analysis.readers.scanner import scan
from tests.readers import files, test_spellings

#: Set COWEAVE_FUZZ_ROUNDS to search for longer.
ROUNDS = int(os.environ.get("COWEAVE_FUZZ_ROUNDS", 15))


def scanned(cells):
    data = "".join(cell + "\n" for cell in cells).encode()
    found = scan(data, ",", ".", np.zeros(1, bool))
    return found.numbers[:, 0], found.rows


def test_the_scanner_rounds_as_python_does():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=30_000) * 10.0 ** rng.integers(-8, 18, 30_000)).tolist()
    cells = [format(value, style) for style in ("", ".5f", ".15g", ".18e", ".25f") for value in values]
    # Halfway between two floats, and a hair to either side.
    cells += [f"{2**52 + n}.{tail}" for n in range(50) for tail in ("5", "499", "501")] + [str(2**53 + 1)]
    numbers, handed_back = scanned(cells)
    converted = np.setdiff1d(np.arange(len(cells)), handed_back)
    assert len(converted) > 0.6 * len(cells)
    np.testing.assert_array_equal(numbers[converted], np.array([float(cell) for cell in cells])[converted])


@given(st.lists(st.text("0123456789.-+eE", min_size=1, max_size=24), min_size=1, max_size=50))
def test_the_scanner_converts_nothing_that_is_no_number(cells):
    numbers, handed_back = scanned(cells)
    for at, cell in enumerate(cells):
        assert math.isnan(numbers[at]) if at in handed_back else numbers[at] == float(cell)


@given(
    st.lists(
        st.tuples(
            st.text('ab1 ,;\t"é#-', max_size=6),
            st.lists(st.floats(allow_infinity=False), min_size=3, max_size=3),
        ),
        max_size=12,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, 40, 2**20]),
)
def test_any_matrix_comes_back_exactly_wherever_blocks_end(read, rows, delimiter, quoting, block):
    rows = [("", [0.5, 1.5, 2.5])] * 4 + rows
    ids = [f"g{text}{at}x{at}" for at, (text, _) in enumerate(rows)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerow(["gene", "description", "a", "b", "c"])
    writer.writerows([name, "two\nlines", *values] for name, (_, values) in zip(ids, rows, strict=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_BYTES", block)
        patch.setattr(head, "_LINES", 7)
        matrix = read(text.getvalue(), scale="log")
    assert list(matrix.features) == ids
    np.testing.assert_array_equal(matrix.values.T, [values for _, values in rows])


def test_a_file_of_many_blocks_that_outgrows_its_reserved_memory(read):
    values = np.zeros((60_000, 40))
    values[:200] = np.random.default_rng(0).normal(size=(200, 40))
    values[-1] = 1
    frame = pd.DataFrame(values).add_prefix("s").add_prefix("g", axis="index")
    np.testing.assert_array_equal(read(frame.to_csv(float_format="%.17g")).values.T, values)


SEEDS = {
    **{name: getattr(files, name) for name in dir(files) if name.isupper() and name != "ANNDATA_VALUES"},
    "matrix": test_spellings.MATRIX,
    "table": test_spellings.TABLE,
    "german": test_spellings.SPELLINGS["thousands points"](test_spellings.MATRIX),
    "dates": "sample,day,Sac_Date,dose,x\na,01/02/2024,45293,5%,1\nb,31/01/2024,45294,7%,2\n",
    "zip": files.zipped({"a.txt": files.HTSEQ, "b.txt": files.HTSEQ}),
    "workbook": files.workbook({"x": [["gene", "a", "b"], ["g1", 1.5, 2], ["g2", 3, "NA"]]}),
    "parquet": pd.DataFrame({"a": [1.5, 2], "b": ["x", None]}, ["g1", "g2"]).to_parquet(),
}
PIECES = [
    *(bytes([byte]) for byte in b'\n\n\n\r\t\t,,;" #!.-e09\0\xff'),
    *(
        b"NA",
        b"1e999",
        b"1e308",
        b"1,234",
        b"Total",
        b"sample",
        b"99999999999999999999",
        b"\xc2\xa0",
        b"\xd9\xa3",
    ),
]
OPTIONS = [
    *([{}] * 6),
    *({"orientation": side} for side in ("samples_in_rows", "features_in_rows")),
    *({"header_row": 2}, {"decimal": ","}, {"id_column": "a"}, {"trait_columns": "symbol"}),
    *({"annotation_columns": "a,b"}, {"missing": "0,1"}, {"column_types": "group:date,age:continuous"}),
]


def damaged(data, rng):
    for _ in range(rng.choice([0, 1, 1, 2, 4, 10])):
        at, span = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 3, 12, 60])
        source = rng.randrange(len(data) + 1)
        piece = rng.choice([b"", rng.choice(PIECES), rng.choice(PIECES), data[source : source + span]])
        if data[:2] in (b"PK", b"PA"):
            piece = rng.randbytes(span := 1)
        data = data[:at] + piece + data[at + span :]
    return data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data


@pytest.mark.parametrize("name", SEEDS)
def test_damaged_files_give_a_sound_data_set_or_an_input_error(reading, read, tmp_path, name):
    seed = SEEDS[name] if isinstance(SEEDS[name], bytes) else SEEDS[name].encode()
    table = read("sample,age\na,1\nS1,2\ng1,3\n", "samples")
    for round_ in range(ROUNDS):
        rng = random.Random(f"{name} {round_}")
        kind = rng.choice(["matrix", "matrix", "matrix", "samples", "samples", "annotation", "gene_sets"])
        content, options = damaged(seed, rng), rng.choice(OPTIONS)
        print(kind, options, content[:2000])
        with suppress(InputError):
            found = reading(content, kind, samples=table if rng.random() < 0.1 else None, **options)
            for dataset in (found.dataset, *found.companions.values()):
                save_dataset(dataset, tmp_path)
                assert len(content_frame(load_dataset(tmp_path)))
            if isinstance(matrix := found.dataset, Matrix):
                assert matrix.values.shape == (len(matrix.samples), len(matrix.features))
                assert matrix.samples.is_unique and matrix.features.is_unique
                assert not np.isinf(matrix.values).any()
