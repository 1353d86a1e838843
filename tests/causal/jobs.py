"""Running the job on frames and on simulated worlds."""

import numpy as np
import pandas as pd

from coweave_analysis.datasets import Annotation, Matrix
from coweave_analysis.kinds import parse_spec, run_job
from tests.causal.worlds import simulate
from tests.network.simulation import as_frame, as_table


def inputs_of(values, columns, labels=None):
    """Features are f0..., samples s0..., and `labels` gives each feature's module."""
    frame = as_frame(values)
    inputs = {"m": Matrix.from_frame(frame, scale="log"), "s": as_table(**columns)}
    if labels is not None:
        inputs["given"] = Annotation(frame=pd.DataFrame({"module": labels}, frame.index))
    return inputs


def spec_of(inputs, **fields):
    given = {"modules": "given"} if "given" in inputs else {}
    defaults = {"kind": "causal_wgcna", "matrix": "m", "samples": "s", "phenotype": "y", "resamples": 100}
    return parse_spec(defaults | given | fields)


def run(inputs, **fields):
    return run_job(spec_of(inputs, **fields), inputs)


def study(name="drivers", *, seed=0, m=40, **options):
    """A world as module 1, beside a module 2 of noise: values, sample columns and labels."""
    rng = np.random.default_rng(seed)
    world = simulate(name, rng, m=m, **options)
    n = len(world.values)
    values = np.hstack([world.values, rng.normal(size=(n, 1)) + rng.normal(size=(n, 30))])
    columns = {"y": world.phenotype, "age": world.confounder[:, 0], "genotype": world.genotype[:, 0]}
    return values, columns, np.repeat([1, 2], [m, 30])


def codes(result):
    return {warning.code for warning in result.warnings}
