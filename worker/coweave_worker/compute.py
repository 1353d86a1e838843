"""What a child does: files in, files out. It touches neither the database nor the object store."""

import errno
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

from coweave_analysis import export
from coweave_analysis.dataset_files import describe, load_dataset, save_dataset
from coweave_analysis.datasets import Dataset, SampleTable
from coweave_analysis.errors import InputError
from coweave_analysis.kinds import check_job, run_job
from coweave_analysis.local import checksum, modules_of
from coweave_analysis.progress import Run
from coweave_analysis.readers.options import ReadOptions
from coweave_analysis.readers.reading import read_file
from coweave_analysis.threads import thread_count
from coweave_analysis.validation import read_options, read_spec
from coweave_store.layout import MODULES, table_file
from coweave_worker.orders import (
    OUT_OF_MEMORY,
    Failure,
    JobOrder,
    Order,
    ReadOrder,
    Saved,
    Success,
    internal_error,
)


def carry_out(order: Order, report: Callable[[str, float], None]) -> Success | Failure:
    try:
        return _read(order) if isinstance(order, ReadOrder) else _run(order, Run(report))
    except InputError as error:
        return Failure(error.code, error.message, error.field)
    except MemoryError:
        return OUT_OF_MEMORY
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return Failure(
                "disk_full", "The service's disk is full. Delete data sets or jobs, and try again."
            )
        return internal_error(type(error).__name__)


def _read(order: ReadOrder) -> Success:
    samples = load_dataset(order.samples) if order.samples else None
    reading = read_file(
        order.file,
        kind=order.kind,
        filename=order.filename,
        options=read_options(ReadOptions, order.options),
        samples=samples if isinstance(samples, SampleTable) else None,
    )
    main = _save(reading.dataset, order.main)
    return Success(main, _save_others(reading.companions, order), stored_bytes=main.size_bytes)


def _run(order: JobOrder, run: Run) -> Success:
    inputs = {target: load_dataset(folder) for target, folder in order.inputs.items()}
    # The limit may have been lowered since the job was accepted.
    spec = check_job(read_spec(order.spec), inputs, memory_limit=order.memory_limit)
    result = run_job(spec, inputs, run)
    order.main.mkdir(parents=True)
    for name, table in result.tables.items():
        export.write_table(export.to_arrow(table.frame), order.main / table_file(name), "parquet")
    modules = modules_of(result)
    return Success(
        _save(modules, order.main / MODULES) if modules else None,
        _save_others(result.datasets, order),
        export.describe_result(result),
        {"versions": export.versions(), "threads": thread_count()},
        _size(order.main),
    )


def _save_others(datasets: Mapping[str, Dataset], order: Order) -> dict[str, Saved]:
    # Each has a folder beside the main one, so that it can outlive what made it.
    return {
        key: _save(datasets[key], order.main.with_name(str(number))) for number, key in enumerate(datasets)
    }


def _save(dataset: Dataset, folder: Path) -> Saved:
    save_dataset(dataset, folder)
    files = sorted(folder.iterdir())
    return Saved(folder.name, export.plain(describe(dataset)), _size(folder), checksum(*files))


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
