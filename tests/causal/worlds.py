"""Six causal worlds in which one module follows a phenotype, and what the method makes of them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from coweave_analysis.causal.anchors import Anchors
from coweave_analysis.causal.bootstrap import mediate, resample_counts
from coweave_analysis.causal.direction import decide_direction
from coweave_analysis.causal.instruments import weigh_anchors
from coweave_analysis.causal.module import both_chains
from coweave_analysis.causal.roles import assign_roles
from coweave_analysis.network.eigengenes import eigengene
from coweave_analysis.stats.components import standardise

WORLDS = ("drivers", "module causes", "phenotype causes", "reverse mediators", "hidden cause", "responders")
FORWARD = ("drivers", "module causes")
#: In these worlds the first three features have a link of their own with the phenotype.
PLANTED = ("drivers", "reverse mediators", "responders")


@dataclass
class World:
    values: np.ndarray
    phenotype: np.ndarray
    confounder: np.ndarray
    genotype: np.ndarray


def scaled(vector):
    return standardise(np.asarray(vector, float)[:, None])[:, 0]


def simulate(name, rng, *, binary=False, secondary=False, n=300, m=200):
    genotype, confounder = rng.binomial(2, 0.4, n).astype(float), rng.normal(size=n)
    loadings = rng.uniform(0.55, 0.85, m)

    def phenotype_from(cause):
        eta = cause + 0.3 * confounder
        return 1.0 * (rng.random(n) < expit(1.8 * eta - 0.7)) if binary else eta + rng.normal(size=n)

    def module_from(cause):
        factor = scaled(cause + 0.6 * scaled(genotype) + 0.3 * confounder + rng.normal(size=n))
        values = factor[:, None] * loadings + np.sqrt(1 - loadings**2) * rng.normal(size=(n, m))
        if secondary:
            values += rng.normal(size=(n, 2)) @ rng.normal(0, 0.25, (2, m))
        return factor, values

    if name in FORWARD:
        factor, values = module_from(0)
        phenotype = phenotype_from(0.5 * values[:, :3].sum(axis=1) if name == "drivers" else 0.9 * factor)
    elif name == "hidden cause":
        hidden = rng.normal(size=n)
        phenotype, (_, values) = phenotype_from(hidden), module_from(1.2 * hidden)
    elif name == "reverse mediators":
        phenotype = phenotype_from(0)
        mediators = 0.7 * scaled(phenotype)[:, None] + rng.normal(size=(n, 3))
        _, values = module_from(0.5 * mediators.sum(axis=1))
        values[:, :3] = mediators
    else:
        phenotype = phenotype_from(0)
        _, values = module_from(0.8 * scaled(phenotype))
        if name == "responders":
            values[:, :3] += 0.35 * scaled(phenotype)[:, None]
    return World(values, phenotype, confounder[:, None], genotype[:, None])


def role_rates(name, runs, rng, **options):
    """Per run: the share of `direct` calls that are false, and the share of planted features found."""
    planted = 3 * (name in PLANTED)
    rates = []
    for _ in range(runs):
        world = simulate(name, rng, **options)
        direct = assign_roles(world.values, world.phenotype, world.confounder, alpha=0.05).role == "direct"
        rates.append((direct[planted:].sum() / max(direct.sum(), 1), direct[:planted].sum() / 3))
    return np.transpose(rates)


def directions(name, runs, rng, **options):
    """Per run: the direction with the genotype as anchor. The module is taken to be differential."""
    found = []
    for _ in range(runs):
        world = simulate(name, rng, **options)
        anchors = Anchors(np.ones(len(world.genotype), bool), {"genotype": world.genotype})
        module = eigengene(world.values).values
        evidence = weigh_anchors(anchors, module, world.phenotype, world.confounder, alpha=0.05)
        found.append(decide_direction(None, evidence, None).direction)
    return np.array(found)


def coverage(direction, runs, rng, *, binary, n=200, resamples=1000):
    """Per run: whether the intervals of the NIE and the NDE hold their true values, 0.2 and 0.3."""
    covered = []
    for _ in range(runs):
        confounder = rng.normal(size=n)
        if binary and direction == "reverse":
            source = 1.0 * (rng.random(n) < expit(0.8 * confounder))
        else:
            source = scaled(0.4 * confounder + rng.normal(size=n))
        feature = 0.5 * source + 0.3 * confounder + rng.normal(size=n)
        eta = 0.3 * source + 0.4 * feature + 0.3 * confounder
        logistic = binary and direction == "forward"
        target = 1.0 * (rng.random(n) < expit(eta)) if logistic else eta + rng.normal(size=n)
        ends, unit = (
            ((source, target), 1) if direction == "forward" else ((target, source), target.std(ddof=1))
        )
        chain = both_chains(*ends, confounder[:, None], binary=binary, interaction=False, cap=10)[direction]
        found = mediate(chain, feature[:, None], resample_counts(rng.integers(2**32), range(resamples), n))
        truths = ((found.indirect, 0.2 / unit), (found.direct, 0.3 / unit))
        covered.append([effect.low[0] < truth < effect.high[0] for effect, truth in truths])
    return np.transpose(covered)
