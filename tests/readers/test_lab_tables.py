"""Tables that hold more than one number per sample and feature, as providers and analysts leave them."""

import pytest

from coweave_analysis.errors import InputError
from coweave_analysis.joining import join_samples
from tests.readers.files import column_of, rows_of

VALUES = {"g1": [11, 12], "g2": [21, 22]}


def table(header, row):
    """Two rows, with the values of samples A and B in place of {a} and {b}."""
    return header + "\n" + "".join(f"g{n},{row.format(a=10 * n + 1, b=10 * n + 2)}\n" for n in (1, 2))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("gene,baseMean,log2FoldChange,stat,pvalue,padj,A,B", "5.5,1.2,3.1,0.01,0.02,{a},{b}"),
        ("gene,A,B,mean_ctl,log2FC (KO/ctl),p-value KO vs ctl,t", "{a},{b},5.5,1.2,0.01,3.1"),
        ("gene,A,Detection Pval,B,Detection Pval", "{a},0.01,{b},0.02"),
        ("gene,A_fpkm,B_fpkm,A_count,B_count,gene_length", "1.5,2.5,{a},{b},900"),
        ("gene,TPM.A,TPM.B,FPKM.A,FPKM.B", "{a},{b},1.5,2.5"),
        ("TargetID,A.AVG_Signal,A.Detection Pval,B.AVG_Signal,B.Detection Pval", "{a},0.01,{b},0.02"),
        ("Protein,Peptides,A Intensity,B Intensity,A MaxLFQ Intensity,B MaxLFQ Intensity", "3,7,8,{a},{b}"),
        ("Hybridization REF,A,B\ngene_id,normalized_count,normalized_count", "{a},{b}"),
        ("Hybridization REF,A,B\nComposite Element REF,Beta_value,Beta_value", "{a},{b}"),
        ("Sample,A,B\nLabel,0,1\nAge,41,52", "{a},{b}"),
        ("gene,A,B\nTotal reads,32,34", "{a},{b}"),
    ],
)
def test_only_one_measure_of_each_sample_becomes_values(read, header, row):
    matrix = read(table(header, row))
    assert (list(matrix.samples), rows_of(matrix)) == (["A", "B"], VALUES)


def test_another_measure_can_be_chosen(read):
    text = table("gene,A_fpkm,B_fpkm,A_count,B_count", "{a},{b},7,8")
    assert rows_of(read(text, measure="FPKM")) == VALUES


@pytest.mark.parametrize("names", ["T,B", "A mean,B mean", "A_count,B_count", "FC1,SD_1", "PVALB,T"])
def test_samples_with_such_names_stay_samples(read, names):
    assert rows_of(read(table(f"gene,{names}", "{a},{b}"))) == VALUES


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("miRNA_ID,read_count,reads_per_million_miRNA_mapped,cross-mapped", "{a},1.5,N"),
        ("Gene ID,Start,Coverage,FPKM,TPM", "500,1.5,2.5,{a}"),
    ],
)
def test_the_measures_of_one_sample_are_not_samples(read, header, row):
    assert rows_of(read(table(header, row))) == {"g1": [11], "g2": [21]}


def test_maxquants_sums_of_a_channel_are_not_samples(read):
    header = ",".join(
        ["Protein IDs", *(f"Reporter intensity corrected {name}" for name in ("1", "1 A", "1 B"))]
    )
    assert rows_of(read(table(header, "900,{a},{b}"))) == VALUES


def test_numeric_traits_of_a_single_sheet_are_not_features(reading):
    found = reading(table("SampleID,Label,Ala,Gly,age", "1,{a},{b},50"))
    assert rows_of(found.dataset) == {"Ala": [11, 21], "Gly": [12, 22]}
    assert list(found.companions["samples"].frame) == ["Label", "age"]


@pytest.mark.parametrize(
    "text", [",ENSG00000000003,ENSG00000000005\na,1,2\nb,3,4\n", ",TP53,MYC\nGSM1,1,2\nGSM2,3,4\n"]
)
def test_ids_of_a_known_kind_tell_that_the_rows_are_samples(read, text):
    assert list(rows_of(read(text)).values()) == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("corner", "columns"), [("patient_id", ["Ala", "Gly"]), ("", [f"gene{n}" for n in range(2001)])]
)
def test_rows_that_may_be_samples_need_a_table_or_an_orientation(read, corner, columns):
    text = table(",".join([corner, *columns]), ",".join(["{a}"] * len(columns)))
    with pytest.raises(InputError, match="rows may be samples"):
        join_samples(read(text), None)
    assert join_samples(read(text), read("sample,age\ng1,5\ng2,6\n", "samples")).turned
    assert join_samples(read(text, orientation="features_in_rows"), None).n_features == 2


def test_a_geo_series_saved_from_a_spreadsheet_with_two_traits_to_a_cell(reading):
    above = "!Series_title,x,\n!Sample_characteristics_ch1,age: 5; sex: M,age: 7; sex: F\n"
    found = reading(above + table("ID_REF,A,B", "{a},{b}") + "!series_matrix_table_end,,\n")
    assert rows_of(found.dataset) == VALUES
    assert found.companions["samples"].frame.to_dict("list") == {"age": [5, 7], "sex": ["M", "F"]}


@pytest.mark.parametrize("second", ["#q2:types,numeric", "id,age_at_diagnosis\nCDE_ID:20,CDE_ID:31"])
def test_further_rows_of_header_are_no_samples(read, second):
    assert column_of(read(f"id,age\n{second}\na,5\nb,6\nSD,7\n", "samples"), "age") == [5, 6, 7]


def test_words_for_no_value_are_no_group(read):
    found = read("sample,smoker\na,yes\nb,Not Reported\nc,n.d.\nd,no\n", "samples")
    assert column_of(found, "smoker") == ["yes", None, None, "no"]


def test_a_row_that_lost_a_cell_is_refused(refusal):
    error = refusal("sample,group,sex,age\na,case,M,4\nb,F,5\nc,control,F,6\n", "samples")
    assert error.code == "ragged_row" and "Row 3" in error.message


def test_a_late_accent_outside_utf_8_is_refused_with_its_way_out(read, refusal):
    content = ("gene,a\n" + "".join(f"gene{n:060},1\n" for n in range(40_000)) + "\xb5,2\n").encode("cp1252")
    assert "cp1252" in refusal(content).message
    assert read(content, encoding="cp1252").features[-1] == "\xb5"


def test_with_semicolons_a_first_mark_far_down_is_a_decimal_comma_and_never_a_guessed_point(read, refusal):
    text = "gene;a\n" + "".join(f"g{n};{n}\n" for n in range(300))
    assert rows_of(read(text + "z;1,5\n"))["z"] == [1.5]
    assert refusal(text + "z;2.125\n").code == "ambiguous_number"


def test_gmt_without_descriptions_does_not_lose_its_first_genes(read, refusal):
    assert "the genes 'MYC'" in refusal("growth\tMYC\tEGFR\tKRAS\ndeath\tBAX\tMYC\n", "gene_sets").message
    named_after_genes = read("MYC_targets\tMYC\tEGFR\tKRAS\ndeath\tx\tMYC\n", "gene_sets")
    assert named_after_genes.frame.gene.tolist() == ["EGFR", "KRAS", "MYC"]


def test_gene_lists_in_columns_are_not_taken_for_gmt(refusal):
    text = "Up\tDown\tOther\nTP53\tMYC\tIL6\nEGFR\tKRAS\tTNF\nACTB\t\tALB\n"
    assert "a set in each column" in refusal(text, "gene_sets").message


def test_a_sample_table_on_its_side_is_told_how_to_turn(read, refusal):
    traits = read("sample,A,B\ngroup,x,y\n", "samples")
    assert "features_in_rows" in refusal(table("gene,A,B", "{a},{b}"), samples=traits).message
