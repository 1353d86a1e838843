import numpy as np
import pytest

from coweave_analysis.errors import InputError
from coweave_analysis.progress import Run
from coweave_analysis.readers.reading import read_file
from coweave_analysis.scales import infer_scale
from coweave_analysis.transforms import apply_transform
from tests.preprocess.jobs import codes, read_from_r, run, write_for_r

AUTOMATIC = {
    ("counts", "tmm_logcpm"): [
        "formats/featureCounts.txt",
        "formats/gdc_star_gene_counts.tsv",
        "formats/htseq.counts.gz",
    ],
    ("intensities", "log2"): ["formats/maxquant_proteinGroups.txt"],
    ("linear", "log2p1"): ["formats/fpkm.xlsx", "formats/r_write_table.csv", "oscc/expression.csv.gz"],
    ("codes", "none"): ["anchored/yeast_genotype.csv.gz", "survival/cnv.csv.gz", "survival/mutation.csv.gz"],
    ("proportions", "none"): ["rosmap/methylation.csv.gz", "rosmap/mirna.csv.gz", "rosmap/mrna.csv.gz"],
    ("ratios", "none"): [
        "anchored/mouse_protein.csv.gz",
        "anchored/yeast_expression.csv.gz",
        "breast-tcga/protein.csv.gz",
        "formats/cbioportal_data_expression_median.txt",
        "liver/LiverFemale3600_134.csv.gz",
        "liver/LiverMale3600.csv.gz",
        "metabolomics/metabolites.csv",
        "survival/mrna.csv.gz",
        "survival/protein.csv.gz",
    ],
    ("log", "none"): [
        "breast-tcga/mirna.csv.gz",
        "breast-tcga/mrna.csv.gz",
        "crc/expression.csv.gz",
        "crc/published_features.csv.gz",
        "formats/GSE14520-GPL571_series_matrix.txt.gz",
        "formats/p100_v1.3.gct",
        "formats/r_write_csv.csv",
        "formats/xena_miRNA_HiSeq_gene",
        "survival/mirna.csv.gz",
    ],
}


def read(path, kind="matrix"):
    return read_file(path, kind=kind).dataset


def study(folder):
    return {"matrix": read(folder / "expression.csv.gz"), "samples": read(folder / "samples.csv", "samples")}


@pytest.mark.parametrize(
    ("name", "expected"), [(name, key) for key, names in AUTOMATIC.items() for name in names]
)
def test_auto_transform_of_each_matrix(shared_data, name, expected):
    job = Run()
    _, summary = apply_transform(read(shared_data / name), "auto", job)
    assert (summary["scale"], summary["applied"]) == expected
    assert ("extreme_values" in codes(job)) == (name == "survival/mrna.csv.gz")


@pytest.mark.parametrize(
    ("name", "words"),
    [("leukemia_v1.2.gct", "scale cannot be told"), ("star_ReadsPerGene.out.tab", "no feature has 10 reads")],
)
def test_auto_refuses_what_it_cannot_serve(shared_data, name, words):
    with pytest.raises(InputError, match=words):
        apply_transform(read(shared_data / "formats" / name), "auto", Run())


@pytest.mark.parametrize(
    "name", ["breast-tcga/mirna.csv.gz", "crc/expression.csv.gz", "survival/mirna.csv.gz"]
)
def test_parts_of_real_logs_stay_logs_and_their_antilogs_are_linear_however_small(shared_data, name):
    values, rng = read(shared_data / name).values, np.random.default_rng(0)
    for _ in range(10):
        part = rng.permutation(rng.permutation(values)[:12], axis=1)[:, :1000]
        assert infer_scale(np.maximum(part, 0)) == infer_scale(np.maximum(part[:4, :30], 0)) == "log"
        assert infer_scale(2 ** (part - part.max() + 5)) == "linear"


def test_the_colorectal_check_values(shared_data):
    result = run("differential", study(shared_data / "crc"), phenotype="label", min_effect=1)
    summary = result.summary
    assert summary["groups"] == {"normal": 68, "tumor": 105}
    assert (summary["prior_df"], summary["prior_variance"]) == pytest.approx((4.46355, 0.736567), rel=2e-6)
    assert (summary["n_up"], summary["n_down"]) == (390, 659)
    cdh3 = result.tables["feature_tests"].frame.set_index("feature").loc["CDH3"]
    assert cdh3[["effect", "t", "p"]].tolist() == pytest.approx(
        [6.391784, 36.79023, 2.08227e-84], rel=3e-6, abs=0
    )


def test_the_colorectal_series_were_adjusted_and_the_label_was_not(shared_data):
    result = run("confounders", study(shared_data / "crc"), phenotype="label")
    variables = result.tables["variables"].frame.set_index("variable")
    assert list(variables.index) == ["label", "series"]
    assert variables["share_significant"].tolist() == pytest.approx([1, 0], abs=0.05)
    assert variables["phenotype_p"]["series"] < 1e-10


def test_the_oral_cancer_preparation_is_one_job(shared_data, r, tmp_path):
    inputs = study(shared_data / "oscc")
    steps = [
        {"step": "log2"},
        {"step": "quantile_normalize"},
        {"step": "subset_samples", "where_not": {"subject": ["P22", "P36"]}},
    ]
    made = run("preprocess", inputs, steps=steps).datasets
    assert (made["matrix"].values.shape, made["samples"].frame["subject"].nunique()) == ((76, 823), 38)
    paired = run("differential", made, phenotype="tissue", subject="subject")
    assert paired.summary["transform"]["applied"] == "none"

    r(
        write_for_r(tmp_path, inputs["matrix"].values) + "put(normalizeQuantiles(log2(y)), 'out')",
        tmp_path,
        "limma",
    )
    kept = inputs["matrix"].samples.isin(made["matrix"].samples)
    np.testing.assert_allclose(made["matrix"].values, read_from_r(tmp_path, "out", 80, -1)[kept], atol=1e-9)
