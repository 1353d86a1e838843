"""The network beside R's WGCNA: `python -m benchmarks.network [5000 12625 20000]`.

Both sides fit the powers 1 to 20 and then find modules at power 6 in one block, from one CSV file.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import best_of, blas, print_ratios, run_process, run_r
from tests.network.simulation import as_frame, same_partition, simulate

NETWORK = {"power": 6, "powers": list(range(1, 21))}
#: Features: the target ratios of the library call, and of upload to result.
TARGETS = {5000: (20, 5), 12625: (10, 7), 20000: (7, 6)}


def write_matrix(features, path):
    """The most variable probes of the ALL leukaemia study; past its 12,625, 400 simulated samples."""
    if features > 12625:
        as_frame(simulate(0, n_samples=400, n_features=features, n_modules=30)[0]).round(5).to_csv(path)
        return
    code = (
        "suppressMessages(library(ALL)); data(ALL); x <- exprs(ALL);"
        f"write.csv(x[sort(order(-apply(x, 1, sd))[1:{features}]), ], stdout())"
    )
    with path.open("wb") as file:
        subprocess.run(["Rscript", "-e", code], stdout=file, check=True)


def library_call(path):
    """Runs in a process of its own, so that its peak memory can be read."""
    from coweave_analysis.filtering import good_samples_features
    from coweave_analysis.network.construction import build_network
    from coweave_analysis.network.options import NetworkOptions
    from coweave_analysis.progress import Run
    from coweave_analysis.readers.reading import read_file

    values = read_file(path, kind="matrix").dataset.values
    runs = []

    def call():
        run = Run()
        assert all(kept.all() for kept in good_samples_features(values))
        runs.append((run.timings, build_network(values, NetworkOptions(**NETWORK), run=run).labels.tolist()))

    seconds = best_of(repeats(values.shape[1]), call)
    timings, labels = min(runs, key=lambda run: sum(run[0].values()))
    print(json.dumps({"seconds": seconds, "overlap": timings["overlap"], "labels": labels}))


def upload_to_result(path, features, data_dir):
    from coweave_cli.launch import launch

    with launch(data_dir) as service:
        started = time.perf_counter()
        matrix = service.client.upload(path, "matrix")
        job = service.client.submit(kind="wgcna", matrix=matrix, top_features=features, network=NETWORK)
        labels = job.wait().table("modules").module
        return time.perf_counter() - started, labels


def repeats(features):
    return 3 if features <= 5000 else 1


def compare(features, folder):
    path = folder / "matrix.csv"
    write_matrix(features, path)
    r = run_r("network.R", folder, path, blas()["num_threads"])
    expected = pd.read_csv(folder / "r_modules.csv").module
    ours = run_process(
        [sys.executable, "-m", "benchmarks.network", "--call", path], Path(__file__).parents[1]
    )
    http_seconds, http_labels = upload_to_result(path, features, folder / "service")

    def agreement(labels):
        return "R's modules" if same_partition(np.asarray(labels), expected) else "NOT R's MODULES"

    seconds, targets = ours.output["seconds"], TARGETS.get(features, (None, None))
    remark = (
        f"{agreement(ours.output['labels'])}; {ours.peak_gb:.2f} GB, R {r.peak_gb:.1f} GB; "
        f"overlap {ours.output['overlap'] / seconds:.0%}"
    )
    return [
        (f"{features:,}: library call", r.output["seconds"], seconds, targets[0], remark),
        (f"{features:,}: upload to result", r.seconds, http_seconds, targets[1], agreement(http_labels)),
    ]


def main(sizes=TARGETS):
    rows = []
    for features in sizes:
        with tempfile.TemporaryDirectory() as folder:
            rows += compare(features, Path(folder))
    print_ratios("Network: soft threshold and modules", rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        library_call(Path(sys.argv[2]))
    else:
        main([int(size) for size in sys.argv[1:]] or TARGETS)
