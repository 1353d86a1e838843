"""From values to modules in one exact block: R's `pickSoftThreshold` and `blockwiseModules` together."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.network.adjacency import to_adjacency
from coweave_analysis.network.correlation import Scored, correlate
from coweave_analysis.network.edges import strongest_edges
from coweave_analysis.network.eigengenes import Eigengenes, module_numbers
from coweave_analysis.network.linkage import average_linkage
from coweave_analysis.network.options import NetworkOptions
from coweave_analysis.network.overlap import to_overlap
from coweave_analysis.network.refinement import refine
from coweave_analysis.network.soft_threshold import fallback_power, fit_powers, scale_free_power
from coweave_analysis.network.tree_cut import cut_tree
from coweave_analysis.progress import Run


@dataclass(frozen=True, eq=False)
class Network:
    """Modules, and what is kept of the network that they came from."""

    #: Each feature's module; 0 is unassigned.
    labels: Ints
    power: float
    power_source: Literal["given", "scale_free_fit", "sample_size"]
    fits: pd.DataFrame
    #: Each feature's summed adjacency to all others.
    connectivity: Floats
    #: Per module, as `strongest_edges` gives them.
    edges: dict[int, tuple[Ints, Floats]]
    undefined_pairs: int
    scored: Scored
    eigengenes: Eigengenes


def build_network(
    values: Floats, options: NetworkOptions, *, top_edges: int = 0, run: Run | None = None
) -> Network:
    """Find the modules of samples by features that have passed `good_samples_features`.

    One features by features array is the correlation, the adjacency and the overlap in turn.
    """
    run = run or Run()
    with run.stage("correlation", 0.06):
        scored = Scored.of(values, options)
        matrix = correlate(scored, dtype=options.precision)
    with run.stage("soft_threshold", 0.02):
        fits = fit_powers(matrix, options)
        fitting = scale_free_power(fits, options)
        power = options.power or fitting or fallback_power(len(values), options)
    with run.stage("overlap", 0.88) as advance:
        connectivity, undefined_pairs = to_adjacency(matrix, power, options)
        to_overlap(matrix, connectivity, use_mean=options.tom_denominator == "mean", advance=advance)
    with run.stage("linkage", 0.4):
        tree = average_linkage(matrix)
    with run.stage("modules", 1):
        eigengenes = Eigengenes(values)
        labels = refine(cut_tree(matrix, *tree, options), scored, eigengenes, options)
        edges = {
            module: strongest_edges(matrix, np.flatnonzero(labels == module), top_edges)
            for module in module_numbers(labels)
        }
    return Network(
        labels=labels,
        power=power,
        power_source="given" if options.power else "scale_free_fit" if fitting else "sample_size",
        fits=fits,
        connectivity=connectivity,
        edges=edges,
        undefined_pairs=undefined_pairs,
        scored=scored,
        eigengenes=eigengenes,
    )
