"""A simulated study whose causes are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Floats

_N_SAMPLES = 300
_N_FEATURES = 2000
_CAUSAL_SIZE, _RESPONDING_SIZE = 120, 160
_BYSTANDER_SIZES = (480, 350, 240, 90, 60)
_N_DRIVERS = 3


@dataclass(frozen=True, eq=False)
class DemoStudy:
    """The data of a study, what was planted in it, and the job that finds it."""

    #: Log2 expression, features in rows.
    expression: pd.DataFrame
    #: Indexed by sample id.
    samples: pd.DataFrame
    #: The features that change the phenotype.
    drivers: list[str]
    #: The members of the module that holds the drivers, and of the one that responds to the phenotype.
    causal_module: list[str]
    responding_module: list[str]
    #: The fields of a `causal_wgcna` spec, without the data set ids.
    spec: dict[str, Any]


def demo_study(seed: int = 0) -> DemoStudy:
    """A mouse cross with two modules that both track blood glucose, for opposite reasons.

        genotype -> causal module -> three drivers -> glucose -> responding module
                                              diet ->

    Age and sex act on both modules and on glucose. Five more modules, and the features in no module, have
    no link to glucose. Correlation alone cannot tell the two modules apart; the genotype and the randomised
    diet can, because each enters the chain at a known place.
    """
    rng = np.random.default_rng(seed)

    def noise() -> Floats:
        return rng.normal(size=_N_SAMPLES)

    genotype = rng.binomial(2, 0.4, _N_SAMPLES)
    male = rng.random(_N_SAMPLES) < 0.5
    age = rng.integers(14, 41, _N_SAMPLES)
    background = _standardised(_standardised(age) + 0.7 * _standardised(male))
    # The diet is allocated at random within each genotype, as a trial would do.
    high_fat = np.zeros(_N_SAMPLES, bool)
    high_fat[np.lexsort((rng.random(_N_SAMPLES), genotype))[::2]] = True

    factor = 0.7 * _standardised(genotype) + 0.3 * background + 0.65 * noise()
    causal_loadings = _loadings(_CAUSAL_SIZE, rng)
    causal_loadings[:_N_DRIVERS] = 0.7
    causal = _module(factor, causal_loadings, rng)
    glucose = 0.6 * causal[:, :_N_DRIVERS].sum(axis=1) + 0.3 * background + 1.6 * high_fat + 0.7 * noise()
    response = 0.65 * _standardised(glucose) - 0.3 * background + 0.75 * noise()
    modules = [causal, _module(response, _loadings(_RESPONDING_SIZE, rng), rng)]
    modules += [_module(noise(), _loadings(size, rng), rng) for size in _BYSTANDER_SIZES]
    unassigned = rng.normal(size=(_N_SAMPLES, _N_FEATURES - sum(module.shape[1] for module in modules)))
    values = np.hstack([*modules, unassigned])
    values = rng.uniform(6, 12, _N_FEATURES) + rng.uniform(0.4, 0.9, _N_FEATURES) * values

    names = [f"gene_{number + 1:04}" for number in rng.permutation(_N_FEATURES)]
    ids = pd.Index([f"mouse_{number + 1:03}" for number in range(_N_SAMPLES)], name="sample")
    samples = {
        "glucose": (9 + 0.8 * glucose).round(2),
        "genotype": genotype,
        "diet": np.where(high_fat, "high_fat", "chow"),
        "age": age,
        "sex": np.where(male, "male", "female"),
    }
    return DemoStudy(
        expression=pd.DataFrame(values.T.round(3), pd.Index(names, name="feature"), list(ids)).sort_index(),
        samples=pd.DataFrame(samples, ids),
        drivers=sorted(names[:_N_DRIVERS]),
        causal_module=sorted(names[:_CAUSAL_SIZE]),
        responding_module=sorted(names[_CAUSAL_SIZE : _CAUSAL_SIZE + _RESPONDING_SIZE]),
        spec={
            "kind": "causal_wgcna",
            "name": "Demo: what drives blood glucose?",
            "phenotype": "glucose",
            "confounders": ["age", "sex"],
            "anchors": {"features": ["genotype"], "phenotype": ["diet"]},
        },
    )


def _standardised(values: np.ndarray) -> Floats:
    return (values - values.mean()) / values.std()


def _loadings(size: int, rng: np.random.Generator) -> Floats:
    """A few hubs and many weaker members, which makes the network roughly scale-free."""
    return 0.5 + 0.45 * rng.random(size) ** 2


def _module(factor: Floats, loadings: Floats, rng: np.random.Generator) -> Floats:
    own = rng.normal(size=(len(factor), len(loadings)))
    return _standardised(factor)[:, None] * loadings + own * np.sqrt(1 - loadings**2)
