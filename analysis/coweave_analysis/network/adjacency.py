"""From correlation to adjacency, and each feature's connectivity (Zhang and Horvath 2005)."""

import numpy as np

from coweave_analysis.arrays import Floats
from coweave_analysis.network.compiled import helper, kernel
from coweave_analysis.network.options import NetworkOptions, NetworkType
from coweave_analysis.network.symmetric import over_rows

# The similarity that is raised to the power is max(offset + slope·r, mirror·r, 0).
_SIMILARITY: dict[NetworkType, tuple[float, float, float]] = {
    "unsigned": (0.0, 1.0, -1.0),
    "signed": (0.5, 0.5, 0.0),
    "signed_hybrid": (0.0, 1.0, 0.0),
}
# Short enough to stay in the first cache, and for a float32 sum to keep its digits.
_CHUNK = 1024


@helper
def _similarities(row: Floats, form: Floats, floor: float, out: Floats) -> None:
    """Undefined correlations, and similarities below `floor`, become 0."""
    offset, slope, mirror = form[0], form[1], form[2]
    zero, least = out.dtype.type(0), out.dtype.type(floor)
    for j in range(len(row)):
        direct, mirrored = offset + slope * row[j], mirror * row[j]
        value = mirrored if mirrored > direct else direct
        out[j] = value if value > least else zero


@kernel("void(real[:, ::1], i8, i8, real[::1], f8[:, ::1])")
def _sum_powers(matrix: Floats, start: int, stop: int, form: Floats, sums: Floats) -> None:
    base, term = np.empty(_CHUNK, matrix.dtype), np.empty(_CHUNK, matrix.dtype)
    # Terms are dropped before they become denormal, which is slow on many processors.
    zero, tiny = matrix.dtype.type(0), matrix.dtype.type(1e-30)
    for i in range(start, stop):
        for left in range(0, len(matrix), _CHUNK):
            row = matrix[i, left : left + _CHUNK]
            _similarities(row, form, 1e-7, base)
            if left <= i < left + _CHUNK:
                base[i - left] = 0
            term[:] = 1
            for power in range(sums.shape[1]):
                total = zero
                for j in range(len(row)):
                    value = term[j] * base[j]
                    term[j] = value if value > tiny else zero
                    total += value
                sums[i, power] += total


def connectivity_by_power(correlation: Floats, network_type: NetworkType, highest: int) -> Floats:
    """Features by powers 1 to `highest`: the connectivity at each, from one pass over the correlations."""
    sums = np.zeros((len(correlation), highest))
    form = np.array(_SIMILARITY[network_type], correlation.dtype)
    over_rows(lambda start, stop: _sum_powers(correlation, start, stop, form, sums), len(correlation))
    return sums


@kernel("i8(real[:, ::1], i8, i8, real[::1], f8, f8, b1, f8[::1])")
def _raise_rows(
    matrix: Floats, start: int, stop: int, form: Floats, power: float, floor: float, signs: bool, sums: Floats
) -> int:
    base, term = np.empty(_CHUNK, matrix.dtype), np.empty(_CHUNK, matrix.dtype)
    fraction, undefined = matrix.dtype.type(power % 1), 0
    for i in range(start, stop):
        matrix[i, i] = 0
        for left in range(0, len(matrix), _CHUNK):
            row = matrix[i, left : left + _CHUNK]
            _similarities(row, form, floor, base)
            if left <= i < left + _CHUNK:
                base[i - left] = 0
            term[:] = 1
            if fraction:
                for j in range(len(row)):
                    term[j] = base[j] ** fraction
            for _ in range(int(power)):
                for j in range(len(row)):
                    term[j] *= base[j]
            total = 0.0
            for j in range(len(row)):
                undefined += row[j] != row[j]
                total += term[j]
                row[j] = -term[j] if signs & (row[j] < 0) else term[j]
            sums[i] += total
    return undefined


def to_adjacency(correlation: Floats, power: float, options: NetworkOptions) -> tuple[Floats, int]:
    """Turn correlations into adjacencies in place, with a diagonal of 0 and signs if the TOM uses them.

    Returns each feature's connectivity, and the number of pairs whose undefined correlation became 0.
    """
    form = np.array(_SIMILARITY[options.network_type], correlation.dtype)
    signs = options.network_type == "unsigned" and options.tom_type == "signed"
    # No product of two adjacencies may be denormal.
    floor = float(np.finfo(correlation.dtype).tiny) ** (0.5 / power)
    sums, undefined = np.zeros(len(correlation)), []

    def band(start: int, stop: int) -> None:
        undefined.append(_raise_rows(correlation, start, stop, form, power, floor, signs, sums))

    over_rows(band, len(correlation))
    return sums, sum(undefined) // 2
