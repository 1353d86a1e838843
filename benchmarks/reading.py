"""Reading a CSV matrix, beside data.table::fread: `python -m benchmarks.reading [--large]`.

Our time includes what fread does not do: finding the header and the annotation, checking ids and values,
and inferring the scale. `--large` also reads 485,000 x 750 beta values (2.5 GB of text, 3 GB of memory).
"""

import gzip
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import best_of, print_ratios, run_process, run_r
from coweave_analysis.readers.reading import read_file
from coweave_analysis.threads import thread_count

VALUES = {
    "5 decimals": lambda rng, size: rng.normal(8, 2, size).round(5),
    "17 digits": lambda rng, size: rng.normal(0, 1, size),
    "counts": lambda rng, size: rng.negative_binomial(1, 0.005, size),
    "betas": lambda rng, size: rng.random(size).round(4),
}
CASES = [
    (20_000, 500, "5 decimals", ".csv"),
    (20_000, 500, "17 digits", ".csv"),
    (60_000, 300, "counts", ".csv"),
    (500, 20_000, "5 decimals", ".csv"),
    (20_000, 500, "5 decimals", ".csv.gz"),
]


def write_matrix(path, n_rows, n_columns, values):
    rng, step = np.random.default_rng(0), 1 + 2**20 // n_columns
    with path.open("w") as file:
        file.write(",".join(["gene", *(f"s{column}" for column in range(n_columns))]) + "\n")
        for start in range(0, n_rows, step):
            count = min(step, n_rows - start)
            cells = pa.array(VALUES[values](rng, count * n_columns)).cast(pa.string())
            rows = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * n_columns, cells)
            file.writelines(
                f"g{at},{row}\n" for at, row in enumerate(pc.binary_join(rows, ",").to_pylist(), start)
            )


def measure_here(path, repeats):
    """In a process of its own, whose peak memory is then the reading's."""
    before = psutil.Process().memory_info().rss
    started = time.perf_counter()
    size = read_file(path, kind="matrix").dataset.values.nbytes
    seconds = time.perf_counter() - started
    if repeats:
        seconds = best_of(repeats, lambda: read_file(path, kind="matrix"))
    print(json.dumps({"seconds": seconds, "before_gb": before / 1e9, "matrix_gb": size / 1e9}))


def measure(path, repeats):
    ours = run_process([sys.executable, "-m", "benchmarks.reading", path, repeats], Path(__file__).parents[1])
    growth = (ours.peak_gb - ours.output["before_gb"]) / ours.output["matrix_gb"]
    return ours.output["seconds"], f"memory {growth:.1f}x the matrix"


def main():
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for n_rows, n_columns, values, suffix in CASES:
            path = folder / f"matrix{suffix}"
            write_matrix(folder / "matrix.csv", n_rows, n_columns, values)
            if suffix.endswith(".gz"):
                with (folder / "matrix.csv").open("rb") as plain, gzip.open(path, "wb", 1) as packed:
                    shutil.copyfileobj(plain, packed)
            theirs = run_r("reading.R", folder, path, thread_count()).output["seconds"]
            seconds, memory = measure(path, 5)
            rows.append((f"{n_rows:,} x {n_columns:,}, {values}, {suffix}", theirs, seconds, 1, memory))
        print_ratios("Reading a matrix", rows)
        if "--large" in sys.argv:
            write_matrix(folder / "matrix.csv", 485_000, 750, "betas")
            print("485,000 x 750 betas: {:.1f} s, {}".format(*measure(folder / "matrix.csv", 0)))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure_here(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        main()
