"""The `causal_wgcna` job, from data sets to a result (after Liu 2024)."""

from typing import Any

import numpy as np
import pandas as pd

from coweave_analysis.causal.associations import by_significance, feature_tests, module_tests
from coweave_analysis.causal.cohort import Cohort, assemble_cohort
from coweave_analysis.causal.columns import table
from coweave_analysis.causal.direction import UNDETERMINED
from coweave_analysis.causal.mediators import find_mediators
from coweave_analysis.causal.scan import scan_anchors
from coweave_analysis.causal.spec import CausalWgcnaSpec
from coweave_analysis.causal.summary import summarise_calls
from coweave_analysis.network.pipeline import analyse_network
from coweave_analysis.progress import Run
from coweave_analysis.results import Result
from coweave_analysis.specs import Inputs


def analyse_causes(spec: CausalWgcnaSpec, inputs: Inputs, run: Run) -> Result:
    """The result of `wgcna`, with the tests, mediation and direction of its modules' links to a phenotype."""
    with run.portion(0.15 if spec.modules else 0.5):
        network = analyse_network(spec, inputs, run, spec.given_modules(inputs))
    with run.stage("module_tests", 0.04):
        cohort = assemble_cohort(spec, network, run)
        modules = module_tests(cohort, spec, run)
        differential = modules[modules.differential]
        tests = feature_tests(cohort, differential.module.tolist())
        _warn_of_no_call(modules, spec, run)
    with run.stage("mediation", 0.9 if cohort.feature_anchors else 1) as advance:
        top = differential[: spec.top_modules]
        directions = dict(zip(top.module.tolist(), top.direction, strict=True))
        mediators = find_mediators(cohort, spec, directions, tests[: spec.top_modules], run, advance)
    modules = modules.join(pd.DataFrame.from_dict(mediators.modules, orient="index"), on="module")
    tables = {
        "module_tests": table("module_tests", [modules]),
        "feature_tests": table("feature_tests", [by_significance(frame) for frame in tests]),
        "mediation": table("mediation", mediators.frames),
    }
    summary = summarise_calls(tables["module_tests"].frame, tables["mediation"].frame, spec.phenotype)
    if cohort.feature_anchors:
        with run.stage("anchor_scan", 1):
            tables["anchor_scan"] = table("anchor_scan", [_anchor_scan(cohort)])
        summary["anchor_scan"] = tables["anchor_scan"].frame.iloc[:, :3].dropna().head(3).to_dict("records")

    summary |= _describe_model(cohort, spec) | network.result.summary
    summary["samples_left_out"] = summary["samples_left_out"] | cohort.left_out
    summary["features_left_out"] = {"same_as_phenotype": list(cohort.duplicates), **mediators.left_out}
    annotated = {name: found.annotated(network.study.matrix.annotation) for name, found in tables.items()}
    return Result(summary, annotated | network.result.tables)


def _anchor_scan(cohort: Cohort) -> pd.DataFrame:
    """Over every feature of the study: a mediator need be neither variable nor in a module."""
    anchors, matrix = cohort.feature_anchors, cohort.network.study.matrix
    assert anchors is not None
    scanned = ~matrix.features.isin(cohort.duplicates)
    values = matrix.values[np.ix_(np.flatnonzero(cohort.design.rows)[anchors.rows], scanned)]
    frame = scan_anchors(
        values, cohort.phenotype[anchors.rows], cohort.confounders[anchors.rows], anchors.values
    )
    frame["feature"] = matrix.features[scanned]
    frame["module"] = frame.feature.map(pd.Series(cohort.network.labels, cohort.network.matrix.features))
    return frame.sort_values("lod_drop", ascending=False, kind="stable")


def _describe_model(cohort: Cohort, spec: CausalWgcnaSpec) -> dict[str, Any]:
    n_tested, n_cases = len(cohort.phenotype), int(np.count_nonzero(cohort.phenotype))
    reference, case = cohort.design.reference, next(iter(cohort.design.levels), None)
    groups = None if case is None else {reference: n_tested - n_cases, case: n_cases}
    return {
        "phenotype": spec.phenotype,
        "reference": reference,
        "case": case,
        "group_sizes": groups,
        "n_samples_tested": n_tested,
        "error_control": f"Direct links are called at a false discovery rate of {spec.alpha:g} within each "
        "module. A driver or a passenger is also only as sure as its module's direction.",
        "resamples": spec.resamples,
        "weight_cap": spec.weight_cap if spec.confounders else None,
    }


def _warn_of_no_call(modules: pd.DataFrame, spec: CausalWgcnaSpec, run: Run) -> None:
    directions = modules.direction[modules.differential]
    if modules.empty:
        run.warn(
            "no_modules_to_test",
            f"There is no module to test against {spec.phenotype!r}, so the causal tables are empty.",
            "Change the network's options or the given modules, or test features with a differential job.",
        )
    elif directions.empty:
        run.warn(
            "no_differential_modules",
            f"No module is associated with {spec.phenotype!r} at an FDR of {spec.alpha:g}, so mediation was "
            f"not run. The nearest is module {modules.module.iloc[0]}, at {modules.fdr.iloc[0]:.2g}.",
            "Check that no confounder is a consequence of the phenotype, or test single features with a "
            "differential job.",
        )
    elif (directions == UNDETERMINED).all():
        run.warn(
            "direction_undetermined",
            "No module's direction could be determined, so no feature is called a driver or a passenger. "
            "Direct features are candidates: they may be causes or responses.",
            "basis in module_tests says what evidence each module lacks. Do not read a direction from "
            "published_call.",
        )
