"""A progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Called with a job's stage, and its progress from 0 to 1.
OnProgress = Callable[[str, float], None]


@contextmanager
def progress_bar(first_stage: str) -> Iterator[OnProgress]:
    """A bar on standard error. Where that is no terminal or notebook, only its last state is written."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    stage = TextColumn("{task.description:<20}", markup=False)
    with Progress(
        stage, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), console=Console(stderr=True)
    ) as bar:
        task = bar.add_task(first_stage, total=1)
        yield lambda stage, fraction: bar.update(
            task, description=stage.replace("_", " "), completed=fraction
        )
