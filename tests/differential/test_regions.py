import numpy as np
import pandas as pd
import pytest
from scipy import stats

from coweave_analysis.differential.regions import find_regions
from coweave_analysis.differential.spec import RegionOptions
from tests.preprocess.jobs import annotation_of, codes, ids, matrix_of, refusal, run, table_of, with_gaps


def positions(n_probes):
    """Clusters of ten probes, 80 bases apart."""
    return 5000 * (np.arange(n_probes) // 10) + 80 * (np.arange(n_probes) % 10) + 1


def methylation(rng, n_samples, n_probes):
    """Neighbouring probes are correlated, and probes differ in variance."""
    shared = rng.normal(size=(n_samples, n_probes // 10)).repeat(10, axis=1)
    return (0.6 * shared + rng.standard_t(5, (n_samples, n_probes))) * rng.uniform(0.01, 0.04, n_probes)


def planted(gaps=0.0):
    rng = np.random.default_rng(0)
    values = np.clip(0.5 + methylation(rng, 40, 2000), 0.2, 0.8)
    values[::2, 102:108] += 0.15
    values[::2, 1500:1510] -= 0.1
    # An order that is not the genome's.
    order = rng.permutation(2000)
    manifest = annotation_of(
        ids("g", 2000),
        CHR=np.where(np.arange(2000) < 1000, "1", "X"),
        MAPINFO=positions(2000),
        UCSC_RefGene_Name=[f"G{n // 10};G{n // 10};H" if n < 200 else None for n in range(2000)],
        UCSC_RefGene_Group=["TSS200;TSS200;Body" if n < 200 else None for n in range(2000)],
        Relation_to_UCSC_CpG_Island=["Island" if n % 2 else None for n in range(2000)],
    )
    return {
        "matrix": matrix_of(with_gaps(values, gaps)[:, order], features=ids("g", 2000)[order]),
        "samples": table_of(group=["case", "control"] * 20, stage=list("abcd") * 10),
        "manifest": manifest,
    }


def differ(inputs, **fields):
    return run("differential", inputs, **{"phenotype": "group", "annotation": "manifest", **fields})


@pytest.mark.parametrize("gaps", [0, 0.05])
def test_planted_regions_are_found_and_no_p_is_zero(gaps):
    result = differ(planted(gaps))
    regions = result.tables["regions"].frame
    found = regions[regions["significant"]].set_index("chrom")
    assert sorted(found.index) == ["chr1", "chrX"]
    assert set(found["features"]["chr1"].split(";")) >= set(ids("g", 108)[102:])
    assert found.loc["chrX", ["start", "end", "n_probes"]].tolist() == [750_001, 750_721, 10]
    assert found["effect"]["chrX"] == pytest.approx(-0.1, abs=0.02)
    assert found["genes"].to_dict() == {"chr1": "G10;H", "chrX": ""}
    assert regions["fwer"].min() == 1 / 500
    assert regions["p"].min() > 0
    assert differ(planted(gaps)).tables["regions"].frame.equals(regions)


def test_without_smoothing_an_area_is_the_sum_of_the_probes_effects():
    regions = differ(planted(), regions={"smoothing": 0}).tables["regions"].frame
    np.testing.assert_allclose(regions["area"], regions["effect"].abs() * regions["n_probes"])
    assert "g102;g103;g104;g105;g106;g107" in list(regions["features"])


def test_excluded_features_are_flagged_and_count_nowhere():
    result = differ(planted(), exclude_regions=["chrX"])
    tests = result.tables["feature_tests"].frame
    assert (tests["excluded"].sum(), result.summary["n_tested"]) == (1000, 1000)
    assert not tests["significant"][tests["excluded"]].any()
    np.testing.assert_allclose(tests["fdr"][:1000], stats.false_discovery_control(tests["p"][:1000]))
    assert set(result.tables["regions"].frame["chrom"]) == {"chr1"}


def test_the_distribution_counts_a_probe_once_for_each_kind_of_region():
    result = differ(planted(), exclude_regions=["chrX"], min_effect=0.1)
    rows = result.tables["region_distribution"].frame.set_index("region")
    assert rows["n_tested"].to_dict() == {
        "Body": 200,
        "TSS200": 200,
        "Intergenic": 800,
        "Island": 500,
        "OpenSea": 500,
    }
    assert rows["n_up"].to_dict() == {"Body": 6, "TSS200": 6, "Intergenic": 0, "Island": 3, "OpenSea": 3}
    assert rows["p"]["TSS200"] == pytest.approx(stats.hypergeom.sf(5, 1000, 200, 6))


def test_what_cannot_give_regions_says_so():
    inputs = planted()
    several = differ(inputs, phenotype="stage")
    assert "regions" not in several.tables
    assert "no_region_search" in codes(several)
    assert differ(inputs, regions={"max_gap": 10}).tables["regions"].frame.empty
    inputs["manifest"] = annotation_of(["g1"], gene=["A"])
    assert "no_region_search" in codes(differ(inputs))
    error = refusal("differential", inputs, phenotype="group", annotation="manifest", exclude_regions=["X"])
    assert error.field == "annotation"


@pytest.mark.parametrize(
    "design", ["few samples", "confounded", "continuous with gaps", "a small noisy group"]
)
def test_error_rates_hold_without_any_effect(design):
    rng = np.random.default_rng(1)
    n = 10 if design == "few samples" else 30
    places = pd.DataFrame({"column": range(600), "chrom": "chr1", "position": positions(600)})
    any_region, p = [], []
    for seed in range(300):
        values, age = methylation(rng, n, 600), rng.normal(size=(n, 1))
        phenotype, confounders = (np.arange(n) % 2.0)[:, None], age[:, :0]
        if design == "confounded":
            values += 0.1 * age * rng.normal(size=60).repeat(10)
            phenotype, confounders = (age + rng.normal(size=(n, 1)) > 0.8) * 1.0, age
        elif design == "continuous with gaps":
            values, phenotype = with_gaps(values, 0.1, seed), np.exp(age)
        elif design == "a small noisy group":
            phenotype = (np.arange(n) < 6)[:, None] * 1.0
            values[:6] *= 1.5
        found = find_regions(values, places, phenotype, confounders, RegionOptions(resamples=99), rng).frame
        any_region.append((found["fwer"] <= 0.05).any())
        p += list(found["p"])
    # The standard error of a 5% rate over 300 studies is 1.3%. Shuffles give 28% for the noisy group.
    assert 0.015 <= np.mean(any_region) <= 0.09
    assert np.mean(np.array(p) <= 0.05) <= 0.085
