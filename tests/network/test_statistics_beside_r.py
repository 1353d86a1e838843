"""Every reported number beside R's, on one simulation with gaps and outliers."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from coweave_analysis.filtering import good_samples_features
from coweave_analysis.network.colors import color_name
from coweave_analysis.network.correlation import Scored, correlate
from coweave_analysis.network.options import NetworkOptions
from coweave_analysis.network.soft_threshold import fit_powers
from tests.network.simulation import as_table, simulate, wgcna, write_for_r

VALUES, _ = simulate(3, n_samples=40, n_features=300, n_modules=4, missing=0.03, outliers=0.01)
TRAIT = np.nanmean(VALUES[:, :9], axis=1) + np.where(np.arange(40) == 5, np.nan, 0)
# Ties, and a feature whose MAD is 0.
AWKWARD = np.column_stack([np.round(VALUES[:, :25], 1), np.arange(40) % 7 == 0])
MEASURES = {
    "cor(y, use = 'p')": {},
    "cor(y, use = 'p', method = 'spearman')": {"correlation": "spearman"},
    "bicor(y, use = 'p')": {"correlation": "bicor"},
    "bicor(y, use = 'p', maxPOutliers = 0.05)": {"correlation": "bicor", "max_outlier_share": 0.05},
    "bicor(y, use = 'p', pearsonFallback = 'none')": {"correlation": "bicor", "zero_mad": "none"},
}
FITS = {
    "": {},
    "networkType = 'signed', nBreaks = 7": {"network_type": "signed", "fit_bins": 7},
    "networkType = 'signed hybrid', removeFirst = TRUE": {
        "network_type": "signed_hybrid",
        "drop_first_bin": True,
    },
}


def holed():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(20, 60))
    values[rng.random((20, 60)) < np.add.outer(np.linspace(0, 0.5, 20), np.linspace(0, 0.35, 60))] = np.nan
    values[:, 3] = 1
    return values


@pytest.fixture(scope="module")
def ours():
    result = wgcna(VALUES, as_table(trait=TRAIT), network={"power": 6, "precision": "float64"}, top_edges=20)
    return {name: table.frame for name, table in result.tables.items()}


@pytest.fixture(scope="module")
def theirs(r, ours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("r")
    files = {"x": VALUES, "y": AWKWARD, "holed": holed(), "labels": ours["modules"].module, "trait": TRAIT}
    for name, values in files.items():
        write_for_r(values, folder / name)
    fits = ", ".join(
        f"pickSoftThreshold(x, dataIsExpr = TRUE{extra and ', '}{extra})$fitIndices" for extra in FITS
    )
    code = f"""
        for (name in c({", ".join(map(repr, files))})) assign(name, as.matrix(read.csv(name)))
        labels <- c(labels); a <- adjacency(x, power = 6); me <- moduleEigengenes(x, labels)
        samples <- adjacency(t(x), type = 'distance'); k <- rowSums(samples) - 1
        test <- corAndPvalue(x, trait); good <- goodSamplesGenes(holed)
        jsonlite::write_json(digits = NA, na = 'null', dataframe = 'values', path = 'out.json', list(
            measures = list({", ".join(MEASURES)}), fits = list({fits}), tom = TOMsimilarity(a),
            eigengenes = me$eigengenes, explained = unlist(me$varExplained),
            kme = as.matrix(signedKME(x, me$eigengenes)),
            connectivity = as.matrix(intramodularConnectivity(a, labels)),
            z_k = c(scale(k)), r = c(test$cor), p = c(test$p),
            good_samples = good$goodSamples, good_genes = good$goodGenes, colors = labels2colors(0:900)))
    """
    r(code, folder, "WGCNA", "jsonlite")
    return json.loads((folder / "out.json").read_text())


def close(ours, theirs, rtol=1e-9):
    assert_allclose(np.array(ours, float), np.array(theirs, float), rtol=rtol, atol=1e-12)


@pytest.mark.parametrize(("position", "options"), list(enumerate(MEASURES.values())))
def test_correlations(theirs, position, options):
    off_diagonal = ~np.eye(AWKWARD.shape[1], dtype=bool)
    found = correlate(Scored.of(AWKWARD, NetworkOptions(**options)))
    close(found[off_diagonal], np.array(theirs["measures"][position], float)[off_diagonal])


@pytest.mark.parametrize(("position", "options"), list(enumerate(FITS.values())))
def test_scale_free_fits(theirs, position, options):
    options = NetworkOptions(**options)
    # R finds each connectivity by subtracting 1 from a sum, which costs the smallest their digits.
    close(fit_powers(correlate(Scored.of(VALUES, options)), options), theirs["fits"][position], 1e-6)


def test_eigengenes_and_membership(ours, theirs):
    modules = ours["module_summary"].module
    close(ours["eigengenes"][[f"ME{module}" for module in modules]], theirs["eigengenes"], 1e-7)
    close(ours["module_summary"].variance_explained, theirs["explained"])
    close(ours["membership"][[f"kME{module}" for module in modules]], theirs["kme"], 1e-7)


def test_connectivity_hubs_and_edges(ours, theirs):
    modules, connectivity = ours["modules"], np.array(theirs["connectivity"])
    close(modules[["k_total", "k_within", "k_out", "k_diff"]], connectivity)
    tom = np.array(theirs["tom"])
    for module, edges in ours["edges"].groupby("module"):
        members = np.flatnonzero(modules.module == module)
        close(edges.tom, np.sort(tom[np.ix_(members, members)][np.triu_indices(len(members), 1)])[:-21:-1])
        close(edges.tom, tom[edges.source.str[1:].astype(int), edges.target.str[1:].astype(int)])
        hubs = members[np.argsort(-connectivity[members, 1])[:10]]
        assert ours["hubs"].query("module == @module").feature.tolist() == [f"f{hub}" for hub in hubs]


def test_trait_tests(ours, theirs):
    close(ours["feature_traits"].r, theirs["r"])
    close(ours["feature_traits"].p, theirs["p"], 1e-7)


def test_sample_connectivity(ours, theirs):
    close(ours["samples"].z_k, theirs["z_k"])


def test_filter(theirs):
    samples, features = good_samples_features(holed())
    assert (samples.tolist(), features.tolist()) == (theirs["good_samples"], theirs["good_genes"])
    assert 4 < samples.sum() < 20
    assert 4 < features.sum() < 59


def test_colors(theirs):
    assert [color_name(module) for module in range(901)] == theirs["colors"]
