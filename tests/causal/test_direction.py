import itertools

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from coweave_analysis.causal.anchors import Anchors
from coweave_analysis.causal.direction import decide_direction
from coweave_analysis.causal.instruments import Evidence, weigh_anchors
from tests.causal.worlds import FORWARD, WORLDS, directions

VARIANTS = [{"binary": one, "secondary": other} for one, other in itertools.product([False, True], repeat=2)]
N = 500


def weigh(terms, exposure, outcome, confounders=None, **options):
    anchors = Anchors(np.ones(N, bool), {name: column[:, None] for name, column in terms.items()})
    confounders = np.empty((N, 0)) if confounders is None else confounders
    return weigh_anchors(anchors, exposure, outcome, confounders, alpha=0.05, **options)


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, N))


@pytest.mark.parametrize("name", FORWARD)
def test_forward_worlds_are_called_forward(name):
    rng = np.random.default_rng(0)
    assert np.mean([directions(name, 50, rng, m=30, **variant) == "forward" for variant in VARIANTS]) > 0.95


def test_other_worlds_are_rarely_called_forward():
    # The rate is alpha whatever the module's size, and 4,800 runs put 6% three standard errors away.
    rng = np.random.default_rng(0)
    others = [name for name in WORLDS if name not in FORWARD]
    found = np.array([directions(name, 300, rng, m=20, **variant) for name in others for variant in VARIANTS])
    assert np.mean(found == "forward") <= 0.06
    assert np.mean(found == "not_forward") > 0.8


def test_the_interval_ends_where_the_anchors_test_reaches_five_percent():
    one, two, confounder, hidden, own, error = noise(6)
    exposure = 0.5 * one + 0.4 * two + confounder + hidden + own
    outcome = 0.7 * exposure + confounder + hidden + error
    evidence = weigh({"one": one, "two": two}, exposure, outcome, confounder[:, None])
    design = np.column_stack([one, two, confounder, np.ones(N)])

    def test(variable):
        return sm.OLS(variable, design).fit().f_test(np.eye(4)[:2])

    assert evidence.verdict == "effect" and evidence.low < 0.7 < evidence.high
    assert_allclose([evidence.f, evidence.p], [test(exposure).fvalue, test(outcome).pvalue])
    assert_allclose([test(outcome - end * exposure).pvalue for end in (evidence.low, evidence.high)], 0.05)
    predicted = sm.OLS(exposure, design).fit().fittedvalues
    assert_allclose(
        evidence.effect, sm.OLS(outcome, np.column_stack([predicted, design[:, 2:]])).fit().params[0]
    )


def test_irrelevant_and_repeated_anchors_do_not_dilute_a_strong_one():
    anchor, own, error, *idle = noise(23)
    exposure = 0.3 * anchor + own
    terms = {"a": anchor, "copy": -anchor} | {f"idle{i}": column for i, column in enumerate(idle)}
    evidence = weigh(terms, exposure, exposure + error)
    assert (evidence.verdict, evidence.anchors) == ("effect", ("a", "copy"))
    assert_allclose(evidence.f, weigh({"a": anchor}, exposure, exposure + error).f)


def test_anchors_that_prove_nothing_say_why():
    one, two, own, other, error = noise(5)
    exposure = one + two + own
    found = {
        "weak": weigh({"a": other}, exposure, exposure + error),
        "shared": weigh({"a": one}, exposure, exposure + error, rivals={7: one + other}),
        "misplaced": weigh({"a": one}, exposure, one + 0.3 * error),
        "inconsistent": weigh({"a": one, "b": two}, exposure, one + error),
        "inconclusive": weigh({"a": one}, exposure, 0.01 * exposure + error),
    }
    assert [evidence.verdict for evidence in found.values()] == list(found)
    decided = {name: decide_direction(None, evidence, None) for name, evidence in found.items()}
    assert {one.direction for one in decided.values()} == {"undetermined"}
    assert "module 7" in decided["shared"].basis


def test_a_module_downstream_is_no_rival():
    anchor, own, other, error = noise(4)
    exposure = anchor + own
    assert weigh({"a": anchor}, exposure, exposure + error, rivals={2: exposure + other}).verdict == "effect"


@pytest.mark.parametrize(
    ("design", "of_features", "of_phenotype", "expected"),
    [
        (None, None, None, "undetermined"),
        ("phenotype_assigned", None, None, "reverse"),
        ("phenotype_later", None, None, "not_reverse"),
        ("phenotype_later", "weak", None, "not_reverse"),
        ("phenotype_later", "effect", None, "forward"),
        ("phenotype_assigned", "no_effect", None, "reverse"),
        (None, None, "effect", "reverse"),
        (None, None, "no_effect", "not_reverse"),
        (None, "no_effect", "no_effect", "neither"),
        ("phenotype_assigned", "effect", None, "conflict"),
        ("phenotype_assigned", None, "no_effect", "conflict"),
        ("phenotype_later", None, "effect", "conflict"),
        (None, "effect", "effect", "conflict"),
    ],
)
def test_sources_of_evidence_combine(design, of_features, of_phenotype, expected):
    evidence = (verdict and Evidence(verdict, ("z",), 20.0, 0.01) for verdict in (of_features, of_phenotype))
    decided = decide_direction(design, *evidence)
    assert decided.conflict == (expected == "conflict")
    assert decided.direction == expected.replace("conflict", "undetermined")
