"""The causal calls' error rates in simulated worlds: `python -m benchmarks.causal_error_rates [RUNS]`."""

import itertools
import sys

import numpy as np
from rich.console import Console
from rich.table import Table

from coweave_analysis.causal.roles import fewest_features
from coweave_analysis.threads import in_threads
from tests.causal.worlds import PLANTED, WORLDS, coverage, directions, role_rates

VARIANTS = [{"binary": one, "secondary": other} for one, other in itertools.product([False, True], repeat=2)]


def generator(*key):
    return np.random.default_rng([2024, *key])


def span(rates):
    return f"{min(rates):.1%} to {max(rates):.1%}"


def world_row(name, runs):
    rng = generator(0, WORLDS.index(name))
    false, found = np.transpose([role_rates(name, runs, rng, **variant).mean(axis=1) for variant in VARIANTS])
    calls = np.array([directions(name, runs, rng, **variant) for variant in VARIANTS])
    small = np.array([directions(name, runs // 4, rng, n=100, **variant) for variant in VARIANTS])
    power = [f"{rates.mean():.1%}" if name in PLANTED else "" for rates in (found[:2], found[2:])]
    forward = calls == "forward"
    return (
        name,
        f"{false.mean():.1%} ({span(false)})",
        *power,
        f"{forward.mean():.1%} ({span(forward.mean(axis=1))})",
        f"{np.mean(calls == 'not_forward'):.1%}",
        f"{np.mean(small == 'forward'):.1%}",
    )


def size_row(n, m, runs):
    rng = generator(1, n, m)
    return str(n), str(m), span([role_rates(name, runs // 2, rng, n=n, m=m)[0].mean() for name in WORLDS])


def coverage_row(direction, binary, n, runs):
    rng = generator(2, direction == "forward", binary, n)
    rates = coverage(direction, runs // 2, rng, binary=binary, n=n).mean(axis=1)
    return direction, "binary" if binary else "continuous", str(n), *(f"{rate:.1%}" for rate in rates)


def show(title, columns, rows):
    table = Table(*columns, title=title)
    for row in rows:
        table.add_row(*row)
    Console(width=160).print(table)


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    show(
        f"300 samples, 200 features, {runs:,} runs of each of four variants (the range over them)",
        ["World", "FDR of direct", "Found, continuous", "Found, binary", "forward", "not_forward", "n = 100"],
        in_threads(lambda name: world_row(name, runs), WORLDS),
    )
    shapes = [(n, fewest_features(n)) for n in (150, 300, 1500)] + [(300, 20), (300, 30)]
    show(
        f"Small modules, {runs // 2:,} runs a world",
        ["Samples", "Features", "FDR of direct over the worlds"],
        in_threads(lambda shape: size_row(*shape, runs), shapes),
    )
    cases = itertools.product(["forward", "reverse"], [False, True], [40, 200])
    show(
        f"Coverage of 95% intervals, {runs // 2:,} runs",
        ["Direction", "Phenotype", "Samples", "NIE", "NDE"],
        [coverage_row(*case, runs) for case in cases],
    )
