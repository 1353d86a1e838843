"""Work in independent pieces, which a service may spread over its workers.

A method marks a function with `@shardable` and hands a `Batch` to `Run.spread`. The function sees the same
arrays and JSON wherever it runs, so the result does not depend on who computed which piece.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

#: Arrays of numbers or truth values, and JSON values, by name.
Values = Mapping[str, Any]
#: From what all pieces share, and one piece, to that piece's result. It must change neither argument.
PieceFunction = Callable[[Values, Values], Values]

_FUNCTIONS: dict[str, PieceFunction] = {}
_JSON = "json"


def shardable(function: PieceFunction) -> PieceFunction:
    """Let other workers call a function by name. The kind's `method_module` must import its module."""
    _FUNCTIONS[_name_of(function)] = function
    return function


@dataclass(frozen=True, eq=False)
class Batch:
    """The pieces of one step of a job. Any randomness must come from a seed among their values."""

    function: PieceFunction
    shared: Values
    pieces: Sequence[Values]
    #: The memory that the function needs for one piece, with its result and without its arguments.
    working_bytes: int
    #: How long each piece takes, in any unit. By default they are alike.
    costs: Sequence[float] | None = None

    @property
    def name(self) -> str:
        return _name_of(self.function)

    @property
    def shares(self) -> list[float]:
        """Each piece's share of the whole cost."""
        costs = self.costs or [1.0] * len(self.pieces)
        total = sum(costs)
        return [cost / total for cost in costs]


#: Yields the number and the result of every piece of a batch once, in any order.
Executor = Callable[[Batch], Iterator[tuple[int, Values]]]


def in_turn(batch: Batch) -> Iterator[tuple[int, Values]]:
    shared = portable(batch.shared)
    for number, piece in enumerate(batch.pieces):
        yield number, compute_piece(batch.name, shared, piece)


def compute_piece(name: str, shared: Values, piece: Values) -> Values:
    """`shared` must be `portable` already."""
    return portable(_FUNCTIONS[name](shared, portable(piece)))


def portable(values: Values) -> Values:
    """The values as they would be after a journey. Raises `TypeError` for any that cannot travel."""
    arrays, others = _split(values)
    return arrays | json.loads(json.dumps(others))


def save_values(items: Sequence[Values], path: Path) -> None:
    parts = [_split(values) for values in items]
    stored = {f"{at}.{name}": array for at, (arrays, _) in enumerate(parts) for name, array in arrays.items()}
    stored[_JSON] = np.frombuffer(json.dumps([others for _, others in parts]).encode(), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **stored)


def load_values(path: Path) -> list[Values]:
    with np.load(path, allow_pickle=False) as stored:
        items = json.loads(stored[_JSON].tobytes())
        for key in set(stored) - {_JSON}:
            at, _, name = key.partition(".")
            items[int(at)][name] = stored[key]
    return items


def _split(values: Values) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    # The order of an array's memory can change how a sum is rounded.
    arrays = {name: np.asarray(v, order="C") for name, v in values.items() if isinstance(v, np.ndarray)}
    if objects := [name for name, array in arrays.items() if array.dtype.hasobject]:
        raise TypeError(f"{objects[0]!r} is an array of Python objects, which cannot travel between workers")
    return arrays, {name: value for name, value in values.items() if name not in arrays}


def _name_of(function: PieceFunction) -> str:
    return f"{function.__module__}.{function.__qualname__}"
