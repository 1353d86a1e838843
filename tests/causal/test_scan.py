import numpy as np
import statsmodels.api as sm
from numpy.testing import assert_allclose

from coweave_analysis.causal.duplicates import duplicates_of
from coweave_analysis.causal.scan import scan_anchors


def lod(phenotype, given, anchors):
    null, full = (sm.OLS(phenotype, np.column_stack(design)).fit() for design in (given, [*given, anchors]))
    return (full.llf - null.llf) / np.log(10)


def test_lods_are_likelihood_ratios_on_each_features_own_samples():
    rng = np.random.default_rng(0)
    anchors, age, values = rng.normal(size=(90, 2)), rng.normal(size=(90, 1)), rng.normal(size=(90, 7))
    values[:, 0] += anchors.sum(axis=1)
    phenotype = values[:, 0] + age[:, 0] + rng.normal(size=90)
    values[:, 1:3][rng.random((90, 2)) < 0.3] = np.nan
    values[:, 3], values[5:, 5], values[:, 6] = 4.2, np.nan, np.nan
    values[:, 4] = age[:, 0]
    scan = scan_anchors(values, phenotype, age, anchors)
    for column, row in zip(values.T[:3], scan.itertuples(), strict=False):
        seen = ~np.isnan(column)
        given = [np.ones(seen.sum()), age[seen]]
        expected = [lod(phenotype[seen], model, anchors[seen]) for model in (given, [*given, column[seen]])]
        assert_allclose([row.lod_before, row.lod_after, row.n], [*expected, seen.sum()])
    assert scan.lod_drop.idxmax() == 0
    assert_allclose(scan.lod_drop[3:5], 0, atol=1e-10)
    assert scan.lod_drop[5:].isna().all()


def test_the_phenotype_is_recognised_when_rescaled_logged_or_gapped():
    rng = np.random.default_rng(0)
    phenotype = rng.lognormal(size=60)
    gaps = np.where(rng.random(60) < 0.3, np.nan, 0)
    copies = [phenotype.round(2), 3 - 2 * phenotype + gaps, np.log2(phenotype + 1), gaps - np.log(phenotype)]
    others = [
        phenotype + 0.15 * rng.normal(size=60),
        phenotype == phenotype.max(),
        np.where(np.arange(60) < 2, phenotype, np.nan),
        np.ones(60),
        np.full(60, np.nan),
    ]
    assert duplicates_of(phenotype, np.column_stack(copies + others)).tolist() == [True] * 4 + [False] * 5
