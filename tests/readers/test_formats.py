"""Each format, in simulated files."""

import bz2
import datetime
import gzip
import lzma

import h5py
import numpy as np
import pandas as pd
import pytest

from coweave_analysis.readers import limits
from tests.readers import files
from tests.readers.files import column_of, frame_of, noted, rows_of, tabbed, workbook, zipped

PLAIN = "gene,a,b\ng1,1.5,2\ng2,3,4\n"
PLAIN_ROWS = {"g1": [1.5, 2], "g2": [3, 4]}


def test_geo_traits_go_by_key_even_where_geo_shifted_them(reading):
    found = reading(gzip.compress(files.GEO.encode()))
    assert rows_of(found.dataset) == {"1007_s_at": [7.572, None, 6.25], "7892501": [1.125, 2.25, None]}
    traits = found.companions["samples"]
    assert list(traits.frame.index) == list(found.dataset.samples) == ["GSM1", "GSM2", "GSM3"]
    assert list(traits.frame) == ["title", "age", "tissue"]
    assert column_of(traits, "age") == [41, None, 63]
    assert column_of(traits, "tissue") == ["liver", "liver", "lung: left"]


def test_geo_without_values_points_to_the_supplement_and_still_gives_traits(read, refusal):
    empty = "".join(line for line in files.GEO.splitlines(True) if not line.startswith(('"1007', "789")))
    assert "supplementary" in refusal(empty).message
    assert column_of(read(empty, "samples"), "age") == [41, None, 63]


def test_gct(reading):
    old, new = reading(files.GCT_12), reading(files.GCT_13)
    assert rows_of(old.dataset) == {"g1": [-1.5, 2], "g2": [3, None]}
    assert not old.companions
    assert rows_of(new.dataset) == {"g1": [1.5, 2.5, 3.5], "g2": [4, 5, None]}
    assert new.dataset.annotation.to_dict("list") == {"symbol": ["TP53", "MYC"], "weight": [0.25, 0.75]}
    assert column_of(new.companions["samples"], "dose") == [0.5, None, 10]
    assert column_of(new.companions["samples"], "drug") == ["DMSO", "none", "DMSO"]


@pytest.mark.parametrize(
    "content",
    [
        files.GEO.removesuffix("!series_matrix_table_end\n"),
        files.GCT_12.replace("2\t2", "3\t2", 1),
        files.GCT_12.replace("2\t2", "2\t3", 1),
        gzip.compress(PLAIN.encode())[:-6],
        gzip.compress(files.GEO.encode())[:-8] + bytes(8),
        zipped({"a.csv": PLAIN})[:-30],
        workbook({"a": [["gene", "a"], ["g1", 1]]})[:2000],
        pd.DataFrame({"a": [1.5]}).to_parquet()[:-20],
        files.anndata()[:3000],
    ],
    ids=range(9),
)
def test_incomplete_files_are_refused(refusal, content):
    assert refusal(content).code == "damaged_file"


def test_featurecounts(read):
    matrix = read(files.FEATURECOUNTS)
    assert (list(matrix.samples), matrix.scale, matrix.scale_source) == (["a_1", "a_2"], "counts", "format")
    assert rows_of(matrix) == {"g1": [10, 0], "g2": [3, 7]}
    assert list(matrix.annotation["Length"]) == [202, 100]
    by_folder = files.FEATURECOUNTS.replace(".sorted.bam", "/Aligned.out.bam")
    assert list(read(by_folder).samples) == ["a_1", "a_2"]


def test_counts_that_were_logged_under_the_old_header_are_not_counts(read):
    assert read(files.FEATURECOUNTS.replace("10\t0", "3.46\t-0.5")).scale != "counts"


def test_files_of_one_sample(read):
    htseq = read(files.HTSEQ, filename="liver_3.htseq.counts.gz")
    assert (list(htseq.samples), htseq.scale) == (["liver_3"], "counts")
    assert rows_of(htseq) == {"g1": [10], "g2": [0], "g3": [7]}
    assert rows_of(read(files.STAR)) == {"g1": [10], "g2": [0]}
    assert rows_of(read(files.STAR, measure="stranded_second"))["g1"] == [9]
    assert rows_of(read(files.GDC)) == {"E1.5": [429], "E2.1": [3]}
    tpm = read(files.GDC, measure="tpm_unstranded")
    assert (rows_of(tpm)["E1.5"], tpm.scale, list(tpm.annotation)) == (
        [92.5],
        "linear",
        ["gene_name", "gene_type"],
    )
    salmon = read(tabbed("Name|Length|EffectiveLength|TPM|NumReads\nt1|900|750.5|12.5|30.25"))
    assert (rows_of(salmon), salmon.scale) == ({"t1": [30.25]}, "counts")


def test_maxquant(read, refusal):
    matrix = read(files.MAXQUANT)
    assert (list(matrix.samples), matrix.scale) == (["a", "b"], "intensities")
    assert rows_of(matrix) == {"P1;P2": [1100, None], "P4": [4100, 5100]}
    assert rows_of(read(files.MAXQUANT, measure="intensity"))["P4"] == [4000, 5000]
    assert refusal(files.MAXQUANT, measure="iBAQ").code == "unknown_measure"


def test_cbioportal(read):
    matrix = read(tabbed("Hugo_Symbol|Entrez_Gene_Id|P1-01|P2-01\nTP53|7157|0.5|NA\nMYC||1.5|2"))
    assert rows_of(matrix) == {"TP53": [0.5, None], "MYC": [1.5, 2]}
    table = read(files.CBIOPORTAL_SAMPLES, "samples")
    assert (list(table.frame.index), column_of(table, "AGE")) == (["P1-01", "P2-01"], [55, None])


def test_illumina_manifest_without_heading_and_controls(read):
    frame = read(files.MANIFEST, "annotation").frame
    assert list(frame.index) == ["cg01", "cg02"]
    assert frame.loc["cg01"].tolist() == ["0031717405", "X", 8553009, "TTTY18;TTTY18"]


def test_annotation_keeps_repeated_ids_as_text(read):
    frame = read('"","probe","module"\n"1","007",1\n"2","007",2\n"3","1e5",0\n', "annotation").frame
    assert (list(frame.index), list(frame["module"])) == (["007", "007", "1e5"], [1, 2, 0])
    assert list(read("module,gene\n1,TP53\n1,MYC\n", "annotation").frame.index) == ["TP53", "MYC"]
    assert list(read("TP53,1\nMYC,2\nEGFR,1\n", "annotation").frame.index) == ["TP53", "MYC", "EGFR"]
    assert list(read("TP53,blue\nMYC,red\nEGFR,blue\n", "annotation").frame.index) == ["TP53", "MYC", "EGFR"]


def test_a_bare_list_keeps_its_first_gene(read):
    assert list(read("TP53\nMYC\n", "annotation").frame.index) == ["TP53", "MYC"]
    assert list(read("gene\nTP53\n", "annotation").frame.index) == ["TP53"]


def test_options_that_do_not_apply_are_noted(read):
    assert noted(read(PLAIN, "annotation", scale="log"), "no effect: scale")


@pytest.mark.parametrize("title", ["", "track name=excluded\n"])
def test_bed_regions_have_no_header(read, title):
    frame = read(title + "chr1\t100\t200\nchr1\t300\t400\n", "annotation").frame
    assert frame.reset_index().to_dict("list") == {
        "chrom": ["chr1", "chr1"],
        "chromStart": [100, 300],
        "chromEnd": [200, 400],
    }


def test_gene_sets(read, refusal):
    sets = read(files.GMT, "gene_sets")
    assert sets.frame[["term", "gene"]].to_numpy().tolist() == [
        ["first", "TP53"],
        ["first", "MYC"],
        ["second", "NA"],
        ["second", "007"],
    ]
    assert noted(sets, "void")
    assert read(sets.frame.to_csv(index=False), "gene_sets").frame.equals(sets.frame)
    assert read(sets.frame.to_parquet(), "gene_sets").frame.equals(sets.frame)
    assert refusal(files.GMT * 2, "gene_sets").code == "duplicate_sets"
    assert refusal(PLAIN, "gene_sets").code == "not_gene_sets"


@pytest.mark.parametrize(
    "pack",
    [gzip.compress, bz2.compress, lzma.compress, lambda data: zipped({"folder/x": data, ".DS_Store": "?"})],
)
def test_compression_is_told_from_the_content(read, pack):
    assert rows_of(read(pack(PLAIN.encode()), filename="misleading.xlsx")) == PLAIN_ROWS
    book = workbook({"a": [["gene", "a", "b"], ["g1", 1.5, 2], ["g2", 3, 4]]})
    assert rows_of(read(pack(book))) == PLAIN_ROWS


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (gzip.compress(b"X\n\0\0\0\3"), "R data"),
        ("<!DOCTYPE html><p>Not found", "web page"),
        ('{"a": 1}', "JSON"),
    ],
)
def test_other_formats_are_named(refusal, content, word):
    assert word in refusal(content).message


def test_zip_of_count_files_joins_by_feature_id(read):
    shuffled = tabbed("g3|1\ng1|2\ng2|3\n__no_feature|5")
    members = {"run/s10.counts.gz": gzip.compress(shuffled.encode()), "run/s2.counts": files.HTSEQ}
    matrix = read(zipped(members | {"__MACOSX/run/._s2.counts": "\0", "MANIFEST.txt": "id\tfile"}))
    assert (list(matrix.samples), matrix.scale) == (["s2", "s10"], "counts")
    assert rows_of(matrix) == {"g1": [10, 2], "g2": [0, 3], "g3": [7, 1]}
    by_folder = read(
        zipped({f"{name}/ReadsPerGene.out.tab": files.STAR for name in "ab"}), measure="stranded_first"
    )
    assert (list(by_folder.samples), rows_of(by_folder)["g1"]) == (["a", "b"], [1, 1])


def test_zip_errors_name_the_member(refusal):
    other = refusal(zipped({"a.txt": files.HTSEQ, "b.txt": files.HTSEQ.replace("g3", "g4")}))
    assert other.code == "mismatched_files" and "'g4'" in other.message and "b.txt" in other.message
    bad = refusal(zipped({"a.txt": files.HTSEQ, "b.txt": files.HTSEQ.replace("7", "7x")}))
    assert bad.code == "bad_cell" and "b.txt" in bad.message and "row 3" in bad.message
    assert refusal(zipped({"a.txt": files.HTSEQ, "b.csv": PLAIN})).code == "mismatched_files"


def test_workbook_sheets_are_chosen_by_kind_name_or_number(read, refusal):
    values = [["gene", "a", "b"], ["g1", 1.5, 2], ["g2", 3, 4]]
    book = workbook(
        {"About": [["Read me"]], "TPM": values, "Sample data": [["id", "age"], ["a", 41], ["b", 52]]}
    )
    assert (
        rows_of(read(book))
        == rows_of(read(book, sheet="2"))
        == rows_of(read(book, sheet="tpm"))
        == PLAIN_ROWS
    )
    assert column_of(read(book, "samples"), "age") == [41, 52]
    assert "'TPM'" in refusal(book, sheet="TMP").message


def test_workbook_cells_keep_their_types_and_row_numbers(read, refusal):
    march = datetime.date(2024, 3, 1)
    rows = [["gene", 101, 102], ["007", 0.1 + 0.2, "NA"], [march, 1, 2], [march, 3, 4], [7157, "5", 6]]
    matrix = read(workbook({"x": rows}, corner=(3, 2)))
    assert list(matrix.samples) == ["101", "102"]
    assert list(matrix.features) == ["007", "2024-03-01", "2024-03-01_2", "7157"]
    assert noted(matrix, "dates", "2024-03-01")
    assert (
        "row 9 ('g'), column '102'"
        in refusal(workbook({"x": [*rows, ["g", 1, "low"]]}, corner=(3, 2))).message
    )


def test_a_label_merged_down_a_column_holds_for_each_row(read):
    rows = [["sample", "group"], ["a", "case"], ["b"], ["c", "control"], ["d"]]
    book = workbook({"x": rows}, corner=(0, 1), edit=lambda sheet: sheet.merge_range(1, 2, 2, 2, ""))
    assert column_of(read(book, "samples"), "group") == ["case", "case", "control", None]


def test_a_stray_cell_far_out_in_a_workbook_is_too_large(refusal):
    book = workbook({"x": [["gene", "a"], ["g1", 1]]}, edit=lambda sheet: sheet.write(1_000_000, 16_000, 1))
    assert refusal(book).code == "too_large"


@pytest.mark.parametrize("index", [["007", "1e5"], [7157, 672], pd.RangeIndex(1, 3)])
@pytest.mark.parametrize(
    "shape", [lambda frame: frame, lambda frame: frame.rename_axis("gene").reset_index()]
)
def test_parquet_from_pandas(read, index, shape):
    frame = pd.DataFrame({"a": [0.1 + 0.2, np.nan], "b": pd.array([3, None], "Int64")}, index=index)
    matrix = read(shape(frame).to_parquet())
    assert list(rows_of(matrix).items()) == [(str(index[0]), [0.1 + 0.2, 3]), (str(index[1]), [None, None])]


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, pd.DataFrame.to_csv])
@pytest.mark.parametrize("indexed", [True, False])
def test_a_sample_table_from_pandas(read, write, indexed):
    frame = pd.DataFrame(
        {
            "mouse": ["m1", "m2", "m3"],
            "group": pd.Categorical(["case", None, "control"]),
            "weight": [0.1 + 0.2, np.nan, 1e-30],
            "day": pd.to_datetime(["2024-01-02", None, "2024-03-04"]),
        }
    )
    table = read(write(frame.set_index("mouse") if indexed else frame), "samples")
    assert list(table.frame.index) == ["m1", "m2", "m3"]
    assert table.types == {"group": "categorical", "weight": "continuous", "day": "date"}
    assert column_of(table, "weight") == [0.1 + 0.2, None, 1e-30]
    assert column_of(table, "day") == ["2024-01-02", None, "2024-03-04"]


@pytest.mark.parametrize("layout", ["dense", "csr_matrix", "csc_matrix"])
def test_anndata(reading, layout):
    found = reading(files.anndata(layout))
    np.testing.assert_array_equal(found.dataset.values, files.ANNDATA_VALUES)
    assert (list(found.dataset.samples), list(found.dataset.features)) == (
        ["007", "s2", "s3", "s4"],
        ["E1", "E2", "E3"],
    )
    traits = found.companions["samples"]
    assert column_of(traits, "group") == ["case", "control", None, "control"]
    assert column_of(traits, "visits") == [1, 2, 3, None]


def test_anndata_options(read):
    assert len(read(gzip.compress(files.anndata()), "annotation").frame) == 3
    matrix = read(files.anndata(), sheet="counts", id_column="symbol")
    assert frame_of(matrix).at["MYC", "007"] == 300
    assert column_of(read(files.anndata(), "samples"), "age") == [41.5, None, 60, 38]


def test_a_sparse_anndata_too_large_to_make_dense_is_refused(refusal):
    def enlarge(root):
        for side in ("obs", "var"):
            root[side].attrs.update({"_index": "many", "column-order": []})
            root[side]["many"] = np.arange(30_000)

    assert refusal(files.anndata("csr_matrix", enlarge)).code == "too_large"


def test_damage_that_crashes_the_hdf5_library_is_an_input_error(refusal):
    # The type of a string attribute, with bits set that the format does not define.
    damaged = files.anndata().replace(b"_index\0\0\x19\x01", b"_index\0\0\x19\x0f")
    assert refusal(damaged).code == "damaged_file"


def test_anndata_cannot_point_to_another_file(refusal, tmp_path):
    (tmp_path / "other").write_bytes(files.anndata())

    def link(root):
        del root["X"]
        root["X"] = h5py.ExternalLink(str(tmp_path / "other"), "X")

    def store_outside(root):
        del root["X"]
        root.create_dataset("X", (4, 3), "u1", external=[(str(tmp_path / "other"), 0, 12)])

    for edit in (link, store_outside):
        assert "another file" in refusal(files.anndata(edit=edit)).message


@pytest.mark.parametrize(
    ("limit", "value", "content"),
    [
        ("MAX_BYTES", 10, PLAIN),
        ("MAX_DECOMPRESSED_BYTES", 1000, gzip.compress(PLAIN.encode() + b"\n" * 1000)),
        (
            "MAX_DECOMPRESSED_BYTES",
            1000,
            zipped({name: gzip.compress(files.HTSEQ.encode() + b"\n" * 600) for name in "ab"}),
        ),
        ("MAX_CELLS", 5, PLAIN),
        ("MAX_CELLS", 5, zipped(dict.fromkeys("abc", "g1\t1\ng2\t2\n"))),
        ("MAX_CELLS", 3, pd.DataFrame({"gene": ["a", "b"], "x": [1, 2]}).to_parquet()),
        ("MAX_ROWS", 1, PLAIN),
        ("MAX_COLUMNS", 1, PLAIN),
        ("MAX_LINE_BYTES", 6, PLAIN),
        ("MAX_SHEET_CELLS", 3, workbook({"x": [["gene", "a"], ["g1", 1]]})),
        ("MAX_ZIP_MEMBERS", 1, zipped(dict.fromkeys("ab", files.HTSEQ))),
    ],
    ids=range(11),
)
def test_limits(refusal, monkeypatch, limit, value, content):
    monkeypatch.setattr(limits, limit, value)
    assert refusal(content).code == "too_large"


def test_limits_lie_above_a_large_methylation_study():
    cells = 485_000 * 750
    assert cells < limits.MAX_CELLS and 19 * cells < min(limits.MAX_BYTES, limits.MAX_DECOMPRESSED_BYTES)
