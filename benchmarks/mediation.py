"""Bootstrap mediation against a loop of lm and glm in R: `python -m benchmarks.mediation`.

R's cost per feature and resample is constant, so it runs a few of each and is scaled to our work.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.harness import best_of, print_ratios, run_r
from coweave_analysis.causal.bootstrap import mediate, resample_counts
from coweave_analysis.causal.module import both_chains

TARGET = 200
SAMPLES = 359
R_FEATURES, R_RESAMPLES = 15, 100
#: Features and resamples: a small module with a short bootstrap, and a large one with the default.
SIZES = [(30, 100), (415, 1000)]


def simulate(binary):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"age": rng.normal(50, 10, SAMPLES), "sex": rng.integers(2, size=SAMPLES)})
    module = 0.03 * data.age + 0.3 * data.sex + rng.normal(size=SAMPLES)
    data["E"] = (module - module.mean()) / module.std()
    features = 0.7 * data[["E"]].to_numpy() + 0.7 * rng.normal(size=(SAMPLES, SIZES[-1][0]))
    eta = 0.5 * features[:, :3].sum(axis=1) + 0.03 * (data.age - 50)
    data["Y"] = 1.0 * (rng.random(SAMPLES) < expit(eta)) if binary else eta + rng.normal(size=SAMPLES)
    return data, features


def intervals(data, features, resamples, binary):
    """The forward and the reverse NIE's bounds, by feature."""
    ends = data.E.to_numpy(), data.Y.to_numpy(), data[["age", "sex"]].to_numpy()
    chains = both_chains(*ends, binary=binary, interaction=False, cap=10)
    counts = resample_counts(0, range(resamples), SAMPLES)
    return np.vstack([mediate(chain, features, counts).indirect[1:] for chain in chains.values()])


def compare(binary):
    data, features = simulate(binary)
    few = features[:, :R_FEATURES]
    counts = resample_counts(0, range(R_RESAMPLES), SAMPLES).astype(int)
    with tempfile.TemporaryDirectory() as folder:
        data.join(pd.DataFrame(few).add_prefix("g")).to_csv(Path(folder, "data.csv"))
        rows = [np.repeat(np.arange(1, SAMPLES + 1), row) for row in counts]
        np.savetxt(Path(folder, "rows.csv"), rows, "%d", ",")
        loop = run_r("mediation.R", folder).output
    unit = loop["seconds"] / (R_FEATURES * R_RESAMPLES)
    cpu_ms = 1e3 * loop["cpu"] / (R_FEATURES * R_RESAMPLES)
    difference = np.abs(intervals(data, few, R_RESAMPLES, binary) - loop["intervals"]).max()
    remark = f"R: {cpu_ms:.1f} CPU ms a unit; bounds within {difference:.0e}"
    for m, resamples in SIZES:
        seconds = best_of(3, lambda m=m, count=resamples: intervals(data, features[:, :m], count, binary))
        work = f"{'Binary' if binary else 'Continuous'}, {m} features x {resamples:,} resamples"
        yield work, unit * m * resamples, seconds, TARGET, remark


if __name__ == "__main__":
    title = f"Mediation in both directions, {SAMPLES} samples, two confounders"
    print_ratios(title, [*compare(binary=True), *compare(binary=False)])
