"""What a child does: files in, files out. It touches neither the database nor the object store."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from coweave_analysis import export
from coweave_analysis.dataset_files import describe, load_dataset, save_dataset
from coweave_analysis.datasets import Dataset, SampleTable
from coweave_analysis.errors import InputError
from coweave_analysis.kinds import check_job, run_job
from coweave_analysis.local import checksum, modules_of
from coweave_analysis.progress import Run
from coweave_analysis.readers.options import ReadOptions
from coweave_analysis.readers.reading import read_file
from coweave_analysis.shards import in_turn
from coweave_analysis.threads import thread_count
from coweave_analysis.validation import read_options, read_spec
from coweave_store.layout import MODULES, table_file
from coweave_store.outages import is_full
from coweave_worker.line import Line
from coweave_worker.orders import (
    DISK_FULL,
    OUT_OF_MEMORY,
    Failure,
    JobOrder,
    Order,
    ReadOrder,
    Saved,
    ShardOrder,
    Success,
    internal_error,
    size_of,
)
from coweave_worker.spreading import Spreader, compute_shard

log = logging.getLogger(__name__)


def carry_out(order: Order, line: Line) -> Success | Failure:
    try:
        if isinstance(order, ShardOrder):
            return compute_shard(order)
        if isinstance(order, ReadOrder):
            return _read(order)
        return _run(order, Run(line.report, Spreader(order.shards, line) if order.shards else in_turn))
    except InputError as error:
        return Failure(error.code, error.message, error.field)
    except MemoryError:
        return OUT_OF_MEMORY
    except Exception as error:
        log.exception("The computation failed")
        return DISK_FULL if is_full(error) else internal_error(type(error).__name__)


def build() -> str:
    """Equal on two workers that have the same software and use the same processor instructions."""
    blas = sorted({str(library.get("architecture")) for library in threadpool_info()})
    simd = np.show_config("dicts")["SIMD Extensions"]
    return hashlib.sha256(repr((export.versions(), blas, simd)).encode()).hexdigest()[:16]


def _read(order: ReadOrder) -> Success:
    # An unpacked file may be larger than /tmp, where a killed child would also leave it.
    tempfile.tempdir = os.environ["TMPDIR"] = str(order.file.parent)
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
        size_of(order.main),
    )


def _save_others(datasets: Mapping[str, Dataset], order: ReadOrder | JobOrder) -> dict[str, Saved]:
    # Each has a folder beside the main one, so that it can outlive what made it.
    return {
        key: _save(datasets[key], order.main.with_name(str(number))) for number, key in enumerate(datasets)
    }


def _save(dataset: Dataset, folder: Path) -> Saved:
    save_dataset(dataset, folder)
    files = sorted(folder.iterdir())
    return Saved(folder.name, export.plain(describe(dataset)), size_of(folder), checksum(*files))
