"""Preprocessing and differential tests beside sva, limma and edgeR, and whole jobs on methylation arrays.

python -m benchmarks.preprocessing           ratios to R, at 20,000 features by 200 samples
python -m benchmarks.preprocessing --jobs    time and peak memory of each job, at 400,000 by 100
"""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Console
from rich.table import Table

from benchmarks.harness import best_of, print_ratios, run_process, run_r
from coweave_analysis.counts import log_cpm, tmm_factors
from coweave_analysis.dataset_files import load_dataset, save_dataset
from coweave_analysis.datasets import Annotation, Matrix, SampleTable
from coweave_analysis.kinds import load_methods, parse_spec, run_job
from coweave_analysis.preprocess.combat import combat
from coweave_analysis.preprocess.quantiles import normalise_quantiles
from coweave_analysis.preprocess.regression import regress_out

ROOT = Path(__file__).parents[1]


def steps(*each):
    return {
        "kind": "preprocess",
        "steps": [{"step": step} if isinstance(step, str) else step for step in each],
    }


COMBAT = {"step": "combat", "batch": "batch", "covariates": ["age"]}
DIFFERENTIAL = {"kind": "differential", "phenotype": "group", "confounders": ["age", "batch"]}
JOBS = {
    "quality control alone": steps(),
    "beta to M, ComBat": steps("beta_to_m", COMBAT),
    "the same, with gaps": steps("beta_to_m", COMBAT) | {"matrix": "gaps"},
    "quantiles": steps("quantile_normalize"),
    "filter, regress out": steps(
        {"step": "filter", "min_variance": 0}, {"step": "regress_out", "covariates": ["age"]}
    ),
    "impute by neighbours": steps("impute_values") | {"matrix": "gaps"},
    "remove outliers": steps("remove_outliers") | {"matrix": "gaps"},
    "exclude chrX, probes to genes": steps(
        {"step": "exclude_regions", "regions": ["chrX"], "annotation": "manifest"},
        {"step": "probes_to_genes", "annotation": "manifest"},
    ),
    "confounders": {"kind": "confounders"},
    "confounders, all features": {"kind": "confounders", "top_features": None},
    "differential": DIFFERENTIAL,
    "differential, with gaps": DIFFERENTIAL | {"matrix": "gaps"},
    "differential, with regions": DIFFERENTIAL | {"annotation": "manifest"},
}


def sample_table(rng, n_samples):
    frame = pd.DataFrame(
        {
            "batch": rng.choice(list("abcd"), n_samples),
            "group": rng.choice(["a", "b"], n_samples),
            "age": rng.normal(50, 10, n_samples),
        },
        index=[f"s{number}" for number in range(n_samples)],
    )
    return SampleTable(
        frame=frame, types={"batch": "categorical", "group": "categorical", "age": "continuous"}
    )


def as_matrix(rows, table):
    return Matrix.from_frame(pd.DataFrame(rows, columns=table.frame.index).rename(index="cg{:08}".format))


def beside_r(folder, n_features, n_samples, repeats):
    rng = np.random.default_rng(0)
    table = sample_table(rng, n_samples)
    batches = pd.factorize(table.frame["batch"], sort=True)[0]
    kept = np.column_stack([table.frame["group"] == "b", table.frame["age"]])
    removed = np.eye(4)[batches, 1:] - 0.25
    rows = rng.normal(8, rng.uniform(0.3, 1, (n_features, 1)), (n_features, n_samples))
    rows += rng.normal(size=(n_features, 4))[:, batches]
    counts = rng.poisson(rng.lognormal(4, 2, (n_features, 1)) * rng.gamma(8, 1 / 8, rows.shape)).T * 1.0
    counts.tofile(folder / "counts")
    table.frame.to_csv(folder / "samples.csv")
    spec = parse_spec(DIFFERENTIAL | {"matrix": "matrix", "samples": "samples", "confounders": ["age"]})
    work = {"TMM log-CPM": (lambda: log_cpm(counts, tmm_factors(counts)), None)}
    for name, share in (("complete", 0), ("gaps", 0.02)):
        matrix = as_matrix(np.where(rng.random(rows.shape) < share, np.nan, rows), table)
        values = matrix.values
        values.tofile(folder / name)
        work |= {
            f"ComBat {name}": (partial(combat, values, batches, kept[:, :0]), 5),
            f"ComBat with covariates {name}": (partial(combat, values, batches, kept), 5),
            f"moderated test {name}": (partial(run_job, spec, {"matrix": matrix, "samples": table}), 2),
            f"regress out {name}": (partial(regress_out, values, removed, kept), None),
            f"quantiles {name}": (partial(normalise_quantiles, values), None),
        }
    theirs = run_r("preprocessing.R", folder, n_samples, repeats).output
    print_ratios(
        f"{n_features:,} features by {n_samples} samples; with gaps, 2% are missing",
        [
            (
                name,
                theirs[name],
                best_of(repeats + 1, call),
                target,
                "the whole job" if "test" in name else "",
            )
            for name, (call, target) in work.items()
        ],
    )


def save_methylation(folder, n_features, n_samples):
    rng = np.random.default_rng(0)
    table = sample_table(rng, n_samples)
    logits = rng.normal(rng.normal(0, 2, (n_features, 1)), 0.4, (n_features, n_samples))
    matrix = as_matrix(1 / (1 + np.exp(-logits)), table)
    genes = pd.Series(np.arange(n_features) // 20).map("G{0};G{0}".format)
    manifest = {
        "CHR": np.array([*map(str, range(1, 23)), "X"])[np.arange(n_features) * 23 // n_features],
        "MAPINFO": np.cumsum(rng.choice([40, 120, 9000], n_features)) * 1.0,
        "UCSC_RefGene_Name": genes,
        "UCSC_RefGene_Group": rng.choice(["TSS200;TSS1500", "Body;Body", "1stExon;5'UTR"], n_features),
        "Relation_to_UCSC_CpG_Island": rng.choice(["Island", "N_Shore", "S_Shelf", None], n_features),
    }
    gaps = np.where(rng.random((n_features, n_samples)).T < 0.005, np.nan, matrix.values)
    datasets = {"matrix": matrix, "gaps": replace(matrix, values=gaps), "samples": table}
    datasets["manifest"] = Annotation(frame=pd.DataFrame(manifest).set_axis(matrix.features))
    for name, dataset in datasets.items():
        save_dataset(dataset, folder / name)


def one_job(name):
    """Runs in a process of its own, so that the peak is this job's."""
    load_methods()
    spec = parse_spec({"matrix": "matrix", "samples": "samples"} | JOBS[name])
    inputs = {reference.target: load_dataset(Path(reference.target)) for reference in spec.references()}
    started = time.perf_counter()
    run_job(spec, inputs)
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "estimate_gb": spec.resolve(inputs).memory_bytes(inputs) / 1e9}))


def whole_jobs(folder, n_features, n_samples, names):
    command = [sys.executable, "-m", "benchmarks.preprocessing"]
    # Not in this process: a child's peak memory starts at its parent's.
    run_process(
        [*command, "--save", "--features", n_features, "--samples", n_samples], folder, PYTHONPATH=str(ROOT)
    )
    table = Table(
        "Job", "Seconds", "Peak (GB)", "Estimate (GB)", title=f"{n_features:,} probes by {n_samples} samples"
    )
    for name in names:
        done = run_process([*command, "--one", name], folder, PYTHONPATH=str(ROOT))
        table.add_row(
            name, *(f"{x:.2f}" for x in (done.output["seconds"], done.peak_gb, done.output["estimate_gb"]))
        )
    Console(width=140).print(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", nargs="*", choices=JOBS, metavar="JOB")
    parser.add_argument("--features", type=int)
    parser.add_argument("--samples", type=int)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--one", help=argparse.SUPPRESS)
    parser.add_argument("--save", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.one:
            one_job(options.one)
        elif options.save:
            save_methylation(Path(), options.features, options.samples)
            print("{}")
        elif options.jobs is None:
            beside_r(Path(folder), options.features or 20_000, options.samples or 200, options.repeats)
        else:
            whole_jobs(
                Path(folder), options.features or 400_000, options.samples or 100, options.jobs or JOBS
            )


if __name__ == "__main__":
    main()
