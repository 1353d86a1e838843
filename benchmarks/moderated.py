"""Moderated t tests against limma: `python -m benchmarks.moderated`."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import best_of, print_ratios, run_r
from coweave_analysis.stats.moderated import moderated_test

TARGET = 2


def compare(n_features, n_samples, gaps):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(n_samples), np.arange(n_samples) % 2, rng.normal(size=(n_samples, 3))])
    values = 8 + rng.normal(size=(n_samples, n_features)) * np.sqrt(4 / rng.chisquare(4, n_features))
    values[rng.random(values.shape) < gaps] = np.nan
    with tempfile.TemporaryDirectory() as folder:
        values.tofile(Path(folder, "values.bin"))
        np.savetxt(Path(folder, "design.csv"), design, delimiter=",")
        limma = run_r("moderated.R", folder).output
    seconds = best_of(3, lambda: moderated_test(values, design, 1))
    difference = np.abs(moderated_test(values, design, 1).statistic - limma["t"]).max()
    work = f"{n_features:,} features x {n_samples} samples, {gaps:.0%} missing"
    return work, limma["seconds"], seconds, TARGET, f"t differs by at most {difference:.0e}"


if __name__ == "__main__":
    sizes = [(20_000, 12, 0), (12_625, 128, 0), (20_000, 400, 0), (8_000, 192, 0.15)]
    print_ratios("Moderated t test", [compare(*size) for size in sizes])
