"""The tables that describe a set of modules."""

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.network.adjacency import to_adjacency
from coweave_analysis.network.colors import color_name
from coweave_analysis.network.construction import Network
from coweave_analysis.network.correlation import Scored, correlate
from coweave_analysis.network.eigengenes import Eigengene
from coweave_analysis.network.options import NetworkOptions
from coweave_analysis.network.selection import Selection


def network_tables(network: Network, features: pd.Index, options: NetworkOptions) -> dict[str, pd.DataFrame]:
    """`connectivity` (by feature) and `edges`, from each module's own correlations."""
    within = np.zeros(len(features))
    ends: list[Ints] = [np.empty((0, 2), int)]
    overlaps: list[Floats] = [np.empty(0)]
    correlations: list[Floats] = [np.empty(0)]
    for module in np.unique(network.labels).tolist():
        members = np.flatnonzero(network.labels == module)
        matrix = correlate(network.scored.take(members), dtype=options.precision)
        if module:
            pairs, overlap = network.edges[module]
            ends.append(members[pairs])
            overlaps.append(overlap)
            correlations.append(matrix[*pairs.T])
        if len(members) >= 3:
            within[members] = to_adjacency(matrix, network.power, options)[0]
    outside = np.maximum(network.connectivity - within, 0)
    connectivity = {"k_total": network.connectivity, "k_within": within, "k_out": outside}
    source, target = np.concatenate(ends).T
    edges = {
        "module": network.labels[source],
        "source": features[source],
        "target": features[target],
        "tom": np.concatenate(overlaps),
        "correlation": np.concatenate(correlations),
    }
    return {
        "connectivity": pd.DataFrame(connectivity | {"k_diff": within - outside}, features),
        "edges": pd.DataFrame(edges),
    }


def module_tables(
    selection: Selection,
    labels: Ints,
    scored: Scored,
    eigengenes: dict[int, Eigengene],
    connectivity: pd.DataFrame,
    top_hubs: int,
) -> dict[str, pd.DataFrame]:
    """`modules`, `module_summary`, `eigengenes`, `membership` and `hubs`."""
    features, numbers = selection.matrix.features.rename("feature"), pd.Index(list(eigengenes))
    vectors: Floats = np.column_stack([found.values for found in eigengenes.values()])
    membership = correlate(scored, scored.alike(vectors))
    kme = membership[np.arange(len(labels)), numbers.get_indexer(labels)]
    colors = {module: color_name(module) for module in (0, *numbers)}

    modules = pd.DataFrame({"module": labels, "kme": kme}, features).join(connectivity)
    modules = modules.reindex(selection.reported.rename("feature")).reset_index()
    modules["module"] = modules.module.fillna(0).astype(np.int64)
    modules.insert(2, "color", modules.module.map(colors))

    centrality = modules.get("k_within", modules.kme.abs())
    ranked = modules.iloc[np.lexsort((-centrality, modules.module))].query("module > 0")
    hubs = ranked.groupby("module").head(top_hubs).filter(["module", "feature", "kme", "k_within"])
    hubs.insert(2, "rank", hubs.groupby("module").cumcount() + 1)

    summary = modules.groupby(["module", "color"], as_index=False).size()
    explained = {module: found.variance_explained for module, found in eigengenes.items()}
    summary["variance_explained"] = summary.module.map(explained)
    summary["hub"] = hubs.groupby("module").feature.first().reindex(summary.module).array

    samples = selection.matrix.samples.rename("sample")
    return {
        "modules": modules,
        "module_summary": summary,
        "eigengenes": pd.DataFrame(vectors, samples, numbers).add_prefix("ME").reset_index(),
        "membership": pd.DataFrame(membership, features, numbers).add_prefix("kME").reset_index(),
        "hubs": hubs.reset_index(drop=True),
    }
