"""Real files from public repositories, read with no options."""

import numpy as np
import pandas as pd
import pytest

from coweave_analysis.errors import InputError
from coweave_analysis.joining import join_samples
from coweave_analysis.readers.reading import read_file
from tests.readers.files import frame_of

FORMATS = [
    ("GSE14520-GPL571_series_matrix.txt.gz", 60, 43, "1007_s_at", "GSM362948", 7.572, 0, "log"),
    ("featureCounts.txt", 60, 6, "PI4KA", "HBR_2", 1124, 0, "counts"),
    ("htseq.counts.gz", 60, 1, "ENSG00000000003.13", "htseq", 16108, 0, "counts"),
    ("star_ReadsPerGene.out.tab", 60, 1, "ENSG00000248527", "star", 2, 0, "counts"),
    ("gdc_star_gene_counts.tsv", 60, 1, "ENSG00000000003.15", "gdc", 429, 0, "counts"),
    ("leukemia_v1.2.gct", 60, 48, "31358_at", "ALL_2", -80, 0, "unknown"),
    (
        "p100_v1.3.gct",
        60,
        96,
        "10011_DYRK_Y321_IYQY[+80]IQSR",
        "PM7-27493-001A01-3",
        0.918157217057044,
        None,
        "log",
    ),
    ("r_write_table.csv", 60, 15, "gene:Rv0001", "SRR3725586_sorted", 3095.5, 0, "linear"),
    ("r_write_csv.csv", 60, 150, "mir:hsa-mir-205", "A13E", 5.69304555662463, 0, "log"),
    ("cbioportal_data_expression_median.txt", 6, 526, "CREB3L1", "TCGA-A1-A0SE-01", 0.89075, None, "ratios"),
    ("xena_miRNA_HiSeq_gene", 60, 311, "MIMAT0019868", "TCGA-CZ-4863-01", 1.0552, 12679, "log"),
    ("maxquant_proteinGroups.txt", 54, 10, "sp|P14543|NID1_HUMAN", "AC381", 538790000, 322, "intensities"),
    ("fpkm.xlsx", 60, 12, "A1BG", "NF_NTS_2", 6.93312, 0, "linear"),
]
LOGGED = {"log", "ratios", "proportions"}
#: Each matrix, the scales that would give it the right transform, and its sample table.
STUDIES = [
    ("anchored/mouse_protein.csv.gz", {"ratios"}, "anchored/mouse_samples.csv"),
    ("anchored/yeast_expression.csv.gz", LOGGED, None),
    ("anchored/yeast_genotype.csv.gz", {"codes"}, None),
    *(
        (f"breast-tcga/{name}.csv.gz", LOGGED, "breast-tcga/samples.csv")
        for name in ("mirna", "mrna", "protein")
    ),
    *((f"crc/{name}.csv.gz", LOGGED, "crc/samples.csv") for name in ("expression", "published_features")),
    *(
        (f"liver/Liver{name}.csv.gz", {"ratios"}, "liver/ClinicalTraits.csv")
        for name in ("Female3600_134", "Male3600")
    ),
    ("oscc/expression.csv.gz", {"linear"}, "oscc/samples.csv"),
    *((f"rosmap/{name}.csv.gz", LOGGED, "rosmap/samples.csv") for name in ("methylation", "mirna", "mrna")),
    *((f"survival/{name}.csv.gz", {"codes"}, "survival/samples.csv") for name in ("cnv", "mutation")),
    *((f"survival/{name}.csv.gz", LOGGED, "survival/samples.csv") for name in ("mirna", "mrna", "protein")),
]


@pytest.fixture
def real(shared_data):
    return lambda name, kind="matrix": read_file(shared_data / name, kind=kind, filename=name)


@pytest.mark.parametrize("case", FORMATS, ids=lambda case: case[0])
def test_formats(real, case):
    name, n_features, n_samples, feature, sample, value, n_missing, scale = case
    matrix = real(f"formats/{name}").dataset
    assert matrix.values.shape == (n_samples, n_features)
    assert frame_of(matrix).at[feature, sample] == value
    assert n_missing in (None, np.isnan(matrix.values).sum())
    assert matrix.scale == scale or {matrix.scale, scale} <= LOGGED


def test_traits_within_files(real):
    geo = real("formats/GSE14520-GPL571_series_matrix.txt.gz").companions["samples"]
    assert geo.frame["Tissue"].value_counts().tolist() == [22, 19, 1, 1]
    gct = real("formats/p100_v1.3.gct")
    assert (gct.dataset.annotation.shape[1], gct.companions["samples"].frame.shape) == (11, (96, 19))
    with pytest.raises(InputError, match=r"12 samples.*supplementary files"):
        real("formats/GSE99709_series_matrix.txt.gz")
    assert len(real("formats/GSE99709_series_matrix.txt.gz", "samples").dataset.frame) == 12


def test_cbioportal_clinical_files(real):
    samples = real("formats/cbioportal_data_clinical_samples.txt", "samples").dataset
    assert samples.frame.shape == (845, 2) and samples.frame["SUBTYPE"].isna().sum() == 339
    assert samples.frame.at["TCGA-A2-A04P-01", "SUBTYPE"] == "basal-like"
    assert (
        len(join_samples(real("formats/cbioportal_data_expression_median.txt").dataset, samples).positions)
        == 526
    )
    patients = real("formats/cbioportal_data_clinical_patient.txt", "samples").dataset
    assert patients.frame.shape == (60, 23) and patients.frame.at["X01BR001", "AGE"] == 55


def test_hallmark_sets(real):
    sets = real("formats/h.all.v6.2.symbols.gmt", "gene_sets").dataset.frame
    assert (sets["term"].nunique(), sets["gene"].nunique()) == (50, 4386)
    genes = sets.loc[sets["term"] == "HALLMARK_TNFA_SIGNALING_VIA_NFKB", "gene"]
    assert (len(genes), genes.iloc[0]) == (200, "JUNB")


@pytest.mark.parametrize(("name", "scales", "traits"), STUDIES, ids=[study[0] for study in STUDIES])
def test_studies_read_as_pandas_reads_them(real, shared_data, name, scales, traits):
    matrix = real(name).dataset
    expected = pd.read_csv(shared_data / name, index_col=0)
    expected = expected.iloc[:, 7 if "liver" in name else 0 :].astype(float)
    pd.testing.assert_frame_equal(frame_of(matrix), expected, check_names=False, check_exact=True)
    assert matrix.scale in scales
    if traits:
        table = real(traits, "samples").dataset
        join = join_samples(matrix, table)
        assert not (join.turned or join.only_in_matrix or join.renamed or join.id_column)
        written = pd.read_csv(shared_data / traits, index_col=table.frame.index.name)
        for column, kind in table.types.items():
            if kind in ("continuous", "categorical"):
                pd.testing.assert_series_equal(table.frame[column], written[column], check_dtype=False)


def test_liver_traits(real):
    table = real("liver/ClinicalTraits.csv", "samples").dataset
    assert (table.frame.index.name, table.frame.shape) == ("Mice", (361, 36))
    assert {name: kind for name, kind in table.types.items() if kind != "continuous"} == {
        **dict.fromkeys(("Number", "Mouse_ID"), "id"),
        **dict.fromkeys(("DOB", "Western_Diet", "Sac_Date"), "date"),
        **dict.fromkeys(("comments", "Note"), "text"),
        "Strain": "categorical",
    }


def test_metabolites_beside_their_groups(real):
    found = real("metabolomics/metabolites.csv")
    assert found.dataset.values.shape == (200, 48) and found.dataset.scale in LOGGED
    assert found.companions["samples"].types == {"group": "categorical"}
