"""Differentially methylated regions, after bumphunter (Jaffe et al. 2012)."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.differential.spec import RegionOptions
from coweave_analysis.stats.permuted import flipped_parts, model_basis, own_part, permutation_p, residuals
from coweave_analysis.threads import in_threads

#: Smoothing looks at no more than this many probes on either side.
_REACH = 25
#: The cut-off is a quantile of about this many null values.
_NULL_VALUES = 2**22
_BLOCK_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class Regions:
    #: One row per region, largest area first: `first` and `last` (rows of `probes`), `area`, `p`, `fwer`.
    frame: pd.DataFrame
    #: The probes searched, in the genome's order: `column` (of the values), `chrom`, `position`.
    probes: pd.DataFrame
    cutoff: float | None


def find_regions(
    values: Floats,
    places: pd.DataFrame,
    phenotype: Floats,
    confounders: Floats,
    options: RegionOptions,
    rng: np.random.Generator,
) -> Regions:
    """Runs of neighbouring probes whose smoothed effects pass a cut-off on the same side.

    `values` is samples by features, and `places` has the `column`, `chrom` and `position` of those to search.
    `phenotype` is one model column. A region's area is the sum of its absolute smoothed effects. `p` compares
    that with all regions of the null draws, and `fwer` with each draw's largest.

    Departures: the smoother is a tricube-weighted mean rather than a local polynomial, which is erratic on
    clusters of a few probes; and the null flips the residuals' signs rather than resampling them, so that
    groups may differ in variance.
    """
    probes = places.sort_values(["chrom", "position"], kind="stable")
    clusters = _clusters(probes, options.max_gap)
    large = np.bincount(clusters)[clusters] >= options.min_probes
    probes, clusters = probes[large].reset_index(drop=True), clusters[large]
    if probes.empty:
        empty = pd.DataFrame({"first": np.empty(0, int), "last": np.empty(0, int)})
        return Regions(empty.assign(area=np.nan, p=np.nan, fwer=np.nan), probes, None)
    columns, positions = probes["column"].to_numpy(), probes["position"].to_numpy(np.float64)
    others = model_basis(confounders)
    own = own_part(phenotype, others)
    # Row 0 turns a probe's residuals into its regression coefficient, the other rows into null ones.
    weights = flipped_parts(own, others, options.resamples, rng)[:, :, 0] / (own[:, 0] @ phenotype[:, 0])

    def smoothed(block: slice, draws: Floats) -> Floats:
        """Draws by probes. Smoothing is linear, so it is done once, on the residuals."""
        left = residuals(values[:, columns[block]], others).T
        return draws @ (_smoother(positions[block], clusters[block], options.smoothing / 2) @ left).T

    pieces = _whole_clusters(clusters, _BLOCK_VALUES // max(len(weights), len(values)))
    some = weights[1 : 1 + max(10, _NULL_VALUES // len(probes))]
    null = np.concatenate(in_threads(lambda block: np.abs(smoothed(block, some)).ravel(), pieces))
    cutoff = float(np.quantile(null, options.cutoff_quantile, overwrite_input=True))

    def runs(block: slice) -> tuple[Ints, Ints, Ints, Floats]:
        draw, first, last, area = _runs(smoothed(block, weights), clusters[block], cutoff, options.min_probes)
        return draw, block.start + first[draw == 0], block.start + last[draw == 0], area

    draw, first, last, area = (np.concatenate(part) for part in zip(*in_threads(runs, pieces), strict=True))
    largest = np.zeros(len(weights))
    np.maximum.at(largest, draw, area)
    observed = area[draw == 0]
    fwer = permutation_p(observed, largest[1:])
    frame = pd.DataFrame({"first": first, "last": last, "area": observed})
    frame = frame.assign(p=permutation_p(observed, area[draw > 0]), fwer=fwer)
    return Regions(
        frame.sort_values("area", ascending=False, kind="stable", ignore_index=True), probes, cutoff
    )


def _clusters(probes: pd.DataFrame, max_gap: int) -> Ints:
    chained = (probes["chrom"] == probes["chrom"].shift()) & (probes["position"].diff() <= max_gap)
    return np.cumsum(~chained.to_numpy(bool))


def _whole_clusters(clusters: Ints, size: int) -> list[slice]:
    """Slices of about `size` probes that split no cluster."""
    starts = np.unique(np.searchsorted(clusters, clusters[:: max(1, size)]))
    return [slice(start, stop) for start, stop in pairwise([*starts, len(clusters)])]


def _smoother(positions: Floats, clusters: Ints, half_width: float) -> sparse.csr_array:
    """Probes by probes: each row is the tricube weights of a probe's neighbours, summing to 1."""
    offsets, bands = [0], [np.ones(len(positions))]
    for step in range(1, min(_REACH + 1, len(positions))):
        distance = positions[step:] - positions[:-step]
        near = (clusters[step:] == clusters[:-step]) & (distance < half_width)
        if not near.any():
            break
        band = np.where(near, (1 - (distance / half_width) ** 3) ** 3, 0)
        offsets += [step, -step]
        bands += [band, band]
    weights = sparse.diags_array(bands, offsets=offsets, format="csr")
    return sparse.diags_array(1 / weights.sum(axis=1)) @ weights


def _runs(effects: Floats, clusters: Ints, cutoff: float, min_probes: int) -> tuple[Ints, Ints, Ints, Floats]:
    """The draw, first probe, last probe and area of each run. `effects` is draws by probes."""
    beyond = np.flatnonzero((effects > cutoff) | (effects < -cutoff))
    draw, probe = np.divmod(beyond, effects.shape[1])
    found = effects[draw, probe]
    begins = np.ones(len(found), bool)
    begins[1:] = (
        (np.diff(draw) != 0) | (np.diff(probe) != 1) | (np.diff(clusters[probe]) != 0) | (np.diff(found > 0))
    )
    run = np.cumsum(begins) - 1
    sizes, areas = np.bincount(run), np.bincount(run, np.abs(found)).astype(np.float64)
    long = sizes >= min_probes
    first = probe[begins][long]
    return draw[begins][long], first, first + sizes[long] - 1, areas[long]
