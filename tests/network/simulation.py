"""Simulated expression with known modules."""

import numpy as np
import pandas as pd

from coweave_analysis.datasets import Matrix, SampleTable
from coweave_analysis.kinds import parse_spec, run_job


def simulate(seed, n_samples=60, n_features=700, n_modules=9, missing=0.0, outliers=0.0):
    """Samples by features, and each feature's true module.

    The modules differ in size and coherence, overlap, and come in correlated pairs, so that every rule of
    the tree cut and the merge has work to do. `RandomState` keeps its streams across NumPy versions, which
    the stored results of R rely on.
    """
    rng = np.random.RandomState(seed)
    factors = rng.normal(size=(n_samples, n_modules + 1))
    for module in range(2, n_modules + 1, 2):
        share = rng.uniform(0.3, 0.9)
        factors[:, module] = share * factors[:, module - 1] + np.sqrt(1 - share**2) * factors[:, module]
    weights = 1 / np.arange(2, n_modules + 2)
    truth = rng.choice(n_modules + 1, n_features, p=[0.2, *(0.8 * weights / weights.sum())])
    loading = rng.uniform(0.3, 0.95, n_features) * np.where(rng.rand(n_features) < 0.25, -1, 1) * (truth > 0)
    second = factors[:, rng.randint(1, n_modules + 1, n_features)] * rng.normal(0, 0.2, n_features)
    values = factors[:, truth] * loading + second + rng.normal(size=second.shape) * np.sqrt(1 - loading**2)
    values += (rng.rand(*values.shape) < outliers) * rng.normal(0, 6, values.shape)
    values = values * rng.uniform(0.5, 1.5, n_features) + rng.uniform(6, 9, n_features)
    values[rng.rand(*values.shape) < missing] = np.nan
    return values, truth


def as_frame(values):
    """Features in rows, named f0... and s0..."""
    return pd.DataFrame(values.T).rename(index="f{}".format, columns="s{}".format)


def as_table(**columns):
    frame = pd.DataFrame(columns).rename(index="s{}".format)
    numeric = frame.select_dtypes("number").columns
    types = {name: "continuous" if name in numeric else "categorical" for name in frame}
    return SampleTable(frame=frame.astype(dict.fromkeys(numeric, float)), types=types)


def wgcna(values, table=None, **fields):
    inputs = {"m": Matrix.from_frame(as_frame(values)), "s": table}
    spec = {"kind": "wgcna", "matrix": "m", "samples": table and "s", **fields}
    return run_job(parse_spec(spec), inputs)


def write_for_r(values, path):
    pd.DataFrame(values).to_csv(path, index=False, na_rep="NA")


def same_partition(ours, theirs):
    """The same groups and the same unassigned features, whatever the modules' numbers."""
    pairs = set(zip(ours, theirs, strict=True))
    return len(pairs) == len(set(ours)) == len(set(theirs)) and all((a == 0) == (b == 0) for a, b in pairs)
