"""The `wgcna` job, from data sets to a result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.datasets import Annotation, Matrix, SampleTable
from coweave_analysis.design import encode_confounders
from coweave_analysis.errors import listing
from coweave_analysis.independence import doubt_independence
from coweave_analysis.network.assignment import read_assignment
from coweave_analysis.network.associations import trait_tests
from coweave_analysis.network.columns import described
from coweave_analysis.network.construction import build_network
from coweave_analysis.network.correlation import Scored
from coweave_analysis.network.diagnosis import diagnose, diagnose_samples
from coweave_analysis.network.eigengenes import Eigengenes, module_numbers
from coweave_analysis.network.selection import Selection, select
from coweave_analysis.network.spec import NetworkSpec
from coweave_analysis.network.tables import module_tables, network_tables
from coweave_analysis.progress import Run
from coweave_analysis.results import Result
from coweave_analysis.specs import Inputs
from coweave_analysis.stats.fdr import benjamini_hochberg
from coweave_analysis.study import Study


@dataclass(frozen=True, eq=False)
class NetworkAnalysis:
    """A `wgcna` result, and what a method that goes further starts from."""

    result: Result
    #: The samples analysed, with every feature.
    study: Study
    #: The samples and features analysed, with their gaps.
    matrix: Matrix
    labels: Ints
    #: By module, without the unassigned.
    eigengenes: dict[int, Floats]
    #: Given modules' own names, unless those are their numbers.
    names: dict[int, str]

    @property
    def samples(self) -> SampleTable:
        return self.study.samples


@dataclass(frozen=True, eq=False)
class _Modules:
    """Modules, found or given, with what only their source can say about them."""

    labels: Ints
    scored: Scored
    eigengenes: Eigengenes
    connectivity: pd.DataFrame
    frames: dict[str, pd.DataFrame]
    summary: dict[str, Any]


def analyse_network(
    spec: NetworkSpec, inputs: Inputs, run: Run, modules: Annotation | None = None
) -> NetworkAnalysis:
    """Build a network, or take the given `modules`, and describe the modules and test them."""
    with run.stage("prepare", 0.03):
        given, names = read_assignment(modules) if modules else (None, {})
        selection = select(spec.study(inputs, run), spec, run, None if given is None else given.index)
        matrix = selection.matrix
        diagnose_samples(len(matrix.samples), run)
    with run.portion(0.95):
        found = _built(selection, spec, run) if given is None else _given(selection, given, spec, run)
    with run.stage("tables", 0.5):
        numbers = module_numbers(found.labels)
        reported = numbers if found.labels.all() else [*numbers, 0]
        eigengenes = dict(zip(reported, found.eigengenes.of(found.labels, reported), strict=True))
        frames = module_tables(
            selection, found.labels, found.scored, eigengenes, found.connectivity, spec.top_hubs
        )
        if names:
            frames["module_summary"]["name"] = frames["module_summary"].module.map(names)
        frames |= found.frames | {"samples": selection.quality}
    summary = {
        "n_modules": len(numbers),
        "module_sizes": {str(module): int((found.labels == module).sum()) for module in numbers},
        "n_unassigned": int((found.labels == 0).sum()),
        **found.summary,
        "n_samples": len(matrix.samples),
        "n_features": len(matrix.features),
        "n_features_before_selection": len(selection.study.matrix.features),
        **selection.study.summary,
    }
    if spec.samples is not None:
        with run.stage("traits", 1):
            frames |= _test_traits(selection, numbers, found, spec, summary, run)
    annotation = selection.study.matrix.annotation
    tables = {name: described(name, frame) for name, frame in frames.items()}
    tables = {name: table.annotated(annotation) for name, table in tables.items()}
    vectors = {module: eigengenes[module].values for module in numbers}
    return NetworkAnalysis(Result(summary, tables), selection.study, matrix, found.labels, vectors, names)


def _built(selection: Selection, spec: NetworkSpec, run: Run) -> _Modules:
    options = spec.network
    with run.portion(0.98):
        network = build_network(selection.matrix.values, options, top_edges=spec.top_edges, run=run)
    diagnose(network, options, run)
    with run.stage("connectivity", 1):
        frames = network_tables(network, selection.matrix.features, options)
    fit = network.fits.r_squared[network.fits.power == network.power].dropna()
    summary = {
        "recipe": options.recipe,
        "power": int(network.power) if network.power % 1 == 0 else network.power,
        "power_source": network.power_source,
        "scale_free_fit": float(fit.iloc[0]) if len(fit) else None,
    }
    connectivity = frames.pop("connectivity")
    frames["soft_threshold"] = network.fits
    return _Modules(network.labels, network.scored, network.eigengenes, connectivity, frames, summary)


def _given(selection: Selection, given: pd.Series, spec: NetworkSpec, run: Run) -> _Modules:
    matrix = selection.matrix
    absent = given.index[(given > 0) & ~given.index.isin(selection.study.matrix.features)]
    if len(absent):
        run.warn(
            "features_not_in_matrix",
            f"These members of the given modules are not in the matrix: {listing(absent, 3)}.",
            "Nothing, unless the modules were found in this very matrix: then compare the feature ids.",
        )
    labels, scored = given[matrix.features].to_numpy(), Scored.of(matrix.values, spec.network)
    return _Modules(labels, scored, Eigengenes(matrix.values), pd.DataFrame(index=matrix.features), {}, {})


def _test_traits(
    selection: Selection,
    numbers: list[int],
    found: _Modules,
    spec: NetworkSpec,
    summary: dict[str, Any],
    run: Run,
) -> dict[str, pd.DataFrame]:
    matrix, table, traits = selection.matrix, selection.study.samples, spec.traits or []
    confounders = encode_confounders(table, spec.confounders)
    summary["confounders"] = confounders.types
    doubt_independence(table.frame[confounders.rows], run)
    if lacking := list(matrix.samples[~confounders.rows]):
        summary["samples_left_out"] = summary["samples_left_out"] | {"untested_for_traits": lacking}
        run.warn(
            "confounder_missing",
            f"In the network, but in no test because a confounder is missing: {listing(lacking)}.",
            "Fill in the sample table, or leave out the confounder that has gaps.",
        )
    vectors, modules = found.eigengenes.matrix(found.labels, numbers), pd.Index(numbers, np.int64)
    module_traits = trait_tests(vectors, modules.rename("module"), table, traits, confounders)
    # Readers search the whole table for a link, so the whole table is the family.
    module_traits["fdr"] = benjamini_hochberg(module_traits.p.to_numpy())
    features = matrix.features.rename("feature")
    return {
        "module_traits": module_traits,
        "feature_traits": trait_tests(matrix.values, features, table, traits, confounders),
    }
