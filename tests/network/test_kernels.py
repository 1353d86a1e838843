"""The tuned loops against their plain definitions, on random inputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from scipy.stats import rankdata
from threadpoolctl import threadpool_limits

from coweave_analysis.network import overlap
from coweave_analysis.network.adjacency import connectivity_by_power, to_adjacency
from coweave_analysis.network.construction import build_network
from coweave_analysis.network.correlation import Scored, correlate
from coweave_analysis.network.imputation import impute_by_neighbours
from coweave_analysis.network.linkage import average_linkage
from coweave_analysis.network.options import NetworkOptions
from tests.network.simulation import same_partition, simulate

seeds = st.integers(0, 2**32 - 1)
precisions = st.sampled_from(["float32", "float64"])


def plain_scores(x, measure, share):
    if measure == "spearman":
        x = rankdata(x)
    mad = np.median(abs(x - np.median(x)))
    if measure != "bicor" or mad == 0:
        return x - x.mean()
    u = (x - np.median(x)) / (9 * mad)
    if share < 1:
        u /= np.where(u < 0, max(1, -2 * np.quantile(u, share)), max(1, 2 * np.quantile(u, 1 - share)))
    return (x - np.median(x)) * np.maximum(1 - u**2, 0) ** 2


def plain_correlation(x, y, measure, share):
    both = ~np.isnan(x + y)
    if both.sum() < 2 or np.ptp(x[both]) == 0 or np.ptp(y[both]) == 0:
        return np.nan
    x, y = (plain_scores(v[both], measure, share) for v in (x, y))
    return x @ y / np.sqrt((x @ x) * (y @ y))


@pytest.mark.parametrize(
    ("measure", "share"), [("pearson", 1), ("spearman", 1), ("bicor", 1), ("bicor", 0.1)]
)
@given(seeds, st.integers(4, 30), st.sampled_from([0, 0.05, 0.45]), st.sampled_from([0, 1, 9]), precisions)
def test_correlation_is_recomputed_on_each_pairs_samples(measure, share, seed, n, missing, digits, precision):
    rng = np.random.default_rng(seed)
    values = np.round(rng.standard_t(1.5, (n, 7)), digits) + 1000
    values[rng.random(values.shape) < missing] = np.nan
    expected = np.array([[plain_correlation(x, y, measure, share) for y in values.T] for x in values.T])
    scored = Scored.of(values, NetworkOptions(correlation=measure, max_outlier_share=share))
    tolerance = 1e-5 if precision == "float32" else 1e-9
    assert_allclose(correlate(scored, dtype=precision), expected, atol=tolerance)
    assert_allclose(correlate(scored, scored.alike(values[:, 4:])), expected[:, 4:], atol=1e-9)


def test_a_zero_mad_can_send_every_feature_to_pearson():
    values = np.column_stack([simulate(0, n_features=5)[0], np.arange(60) == 0])
    options = NetworkOptions(correlation="bicor", zero_mad="all")
    assert_allclose(correlate(Scored.of(values, options)), np.corrcoef(values.T))


@pytest.mark.parametrize("size", [4, 257, 1030])
@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(
    ("fields", "similarity"),
    [
        ({}, abs),
        ({"tom_type": "signed", "tom_denominator": "mean"}, lambda r: r),
        ({"network_type": "signed", "tom_type": "signed"}, lambda r: (1 + r) / 2),
        ({"network_type": "signed_hybrid"}, lambda r: np.maximum(r, 0)),
    ],
)
def test_overlap_in_place(monkeypatch, size, precision, fields, similarity):
    monkeypatch.setattr(overlap, "PANEL", 300)
    options = NetworkOptions(**fields)
    r = np.corrcoef(simulate(size, n_features=size)[0].T)
    r[0, 2] = r[2, 0] = np.nan
    a = np.nan_to_num(similarity(r)) ** 5
    np.fill_diagonal(a, 0)
    k = abs(a).sum(axis=1)
    use_mean = options.tom_denominator == "mean"
    expected = abs(a @ a + a) / (
        (np.add.outer(k, k) / 2 if use_mean else np.minimum.outer(k, k)) + 1 - abs(a)
    )
    np.fill_diagonal(expected, 1)

    matrix, tolerance = r.astype(precision), 100 * np.finfo(precision).eps
    assert_allclose(connectivity_by_power(matrix, options.network_type, 5)[:, 4], k, tolerance, 1e-25)
    connectivity, undefined = to_adjacency(matrix, 5, options)
    overlap.to_overlap(matrix, connectivity, use_mean=use_mean, advance=lambda share: None)
    assert undefined == 1
    assert_allclose(matrix, expected, tolerance, tolerance / 1000)
    assert (matrix == matrix.T).all()


def random_similarity(seed, size):
    similarity = squareform(np.random.default_rng(seed).random(size * (size - 1) // 2))
    return similarity + np.eye(size)


@given(seeds, st.integers(2, 300))
def test_linkage_is_scipys(seed, size):
    similarity = random_similarity(seed, size)
    untouched = similarity.copy()
    children, heights = average_linkage(similarity)
    expected = linkage(squareform(1 - similarity, checks=False), "average")
    assert (children == expected[:, :2]).all()
    assert_allclose(heights, expected[:, 2])
    assert (similarity == untouched).all()


@given(seeds, st.integers(2, 80), st.integers(0, 3), precisions)
def test_linkage_with_ties_is_a_tree_of_true_averages(seed, size, levels, precision):
    similarity = (np.round(random_similarity(seed, size) * levels) / 3).astype(precision)
    children, heights = average_linkage(similarity)
    assert sorted(children.ravel()) == list(range(2 * size - 2))
    members = [[leaf] for leaf in range(size)]
    for (first, second), height in zip(children, heights, strict=True):
        assert 1 - similarity[np.ix_(members[first], members[second])].mean(dtype=float) == pytest.approx(
            height
        )
        members.append(members[first] + members[second])


def test_linkage_has_room_when_every_feature_has_a_twin():
    similarity = np.kron(np.eye(50), np.ones((2, 2)))
    assert average_linkage(similarity)[1].tolist() == [0] * 50 + [1] * 49


@given(seeds, st.integers(1, 25))
def test_imputation_takes_the_mean_of_the_nearest(seed, size):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(12, size))
    values[1:][rng.random((11, size)) < 0.3] = np.nan
    filled = impute_by_neighbours(values)
    assert (filled == values)[~np.isnan(values)].all()
    for sample, feature in np.argwhere(np.isnan(values)):
        distances = np.nanmean((values - values[:, [feature]]) ** 2, axis=0)
        nearest = np.argsort(distances)[1:11]
        sources = (values[sample, nearest], values[sample], values[:, feature])
        source = next(found for found in sources if not np.isnan(found).all())
        assert filled[sample, feature] == pytest.approx(np.nanmean(source))


def test_modules_do_not_depend_on_order_units_or_threads():
    values, _ = simulate(5, n_features=1300)
    rng, options = np.random.default_rng(0), NetworkOptions(power=6)
    with threadpool_limits(2):
        expected = build_network(values, options).labels
    order = rng.permutation(1300)
    changed = (values * rng.uniform(1e-3, 1e3, 1300) + 1e4)[rng.permutation(60)][:, order]
    with threadpool_limits(1):
        assert same_partition(build_network(changed, options).labels, expected[order])
