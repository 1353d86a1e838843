"""`coweave demo`: a simulated study, through a temporary service and the SDK."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from rich import box
from rich.console import Console
from rich.table import Table

from coweave_analysis.simulate import DemoStudy, demo_study
from coweave_cli.launch import LaunchError, Service, launch
from coweave_cli.messages import show_warnings, stop
from coweave_client import CoweaveError, Job
from coweave_worker.process import on_stop_signal


def demo(seed: int) -> None:
    on_stop_signal(lambda: sys.exit(130))
    console = Console(markup=False, highlight=False)
    study = demo_study(seed)
    n_features, n_samples = study.expression.shape
    console.print(
        f"A simulated study of {n_features:,} genes in {n_samples} mice. Two modules track blood glucose: "
        f"one holds {len(study.drivers)} genes that drive it, and the other only responds to it. "
        "Correlation cannot tell which is which; a genotype and a randomised diet can.\n"
    )
    console.print("Starting a temporary service (up to a minute the first time, to compile).")
    try:
        with TemporaryDirectory(prefix="coweave-demo-") as folder, launch(Path(folder)) as service:
            _analyse(console, study, service)
    except LaunchError as error:
        stop(str(error))
    console.print("For your own data, see `coweave run --help` and `coweave serve --help`.")


def _analyse(console: Console, study: DemoStudy, service: Service) -> None:
    client = service.client
    console.print(f"Uploading the study to {client.url} and running {study.spec['kind']}.")
    try:
        matrix, samples = client.upload(study.expression, "matrix"), client.upload(study.samples, "samples")
        _report(console, study, client.submit(study.spec, matrix=matrix, samples=samples).wait(progress=True))
    except CoweaveError as error:
        stop(f"{error}\n{service.log.read_text()[-4000:]}")


def _report(console: Console, study: DemoStudy, job: Job) -> None:
    modules = job.table("modules").set_index("feature").module
    directions = job.table("module_tests").set_index("module").direction
    console.print(f"\nFound {modules.max()} modules in {sum(job.timings.values()):.1f} s.")
    for finding in job.summary["findings"]:
        console.print(f"- {finding}")
    show_warnings(job.warnings)

    comparison = Table("", "Planted", "Found", box=box.SIMPLE_HEAD)
    for title, members, direction in [
        ("Causal module", study.causal_module, "forward"),
        ("Responding module", study.responding_module, "reverse"),
    ]:
        counts = modules[members].value_counts()
        best = counts.idxmax()
        found = f"{counts[best]} in module {best}, {directions.get(best, 'unassigned')}"
        comparison.add_row(title, f"{len(members)} genes, {direction}", found)
    drivers = sorted(job.summary["drivers"])
    comparison.add_row("Drivers", "\n".join(study.drivers), "\n".join(drivers) or "none")
    console.print(comparison)
    hits = len(set(drivers) & set(study.drivers))
    console.print(
        f"Found {hits} of {len(study.drivers)} planted drivers, and {len(drivers) - hits} false ones."
    )
