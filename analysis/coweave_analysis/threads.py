"""Spreading work that releases the GIL over the cores that the BLAS may use."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy  # noqa: F401  (loads the BLAS that the controller looks for)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Value = TypeVar("Value")


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """One setting, such as OMP_NUM_THREADS, governs both the BLAS and our own loops."""
    return max((library["num_threads"] for library in _blas().info()), default=1)


def in_threads(function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """`function` of each item, in order. Meanwhile the BLAS keeps to the thread that calls it."""
    items = list(items)
    workers = min(thread_count(), len(items))
    if workers <= 1:
        return [function(item) for item in items]
    with _blas().limit(limits=1), ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))
