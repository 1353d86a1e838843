"""Mediation over a job's differential modules: which features take part, and the doubts that arise."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Floats
from coweave_analysis.causal.bootstrap import mediate_groups, resample_counts
from coweave_analysis.causal.cohort import Cohort, fill_gaps
from coweave_analysis.causal.logistic import PRIOR_SD
from coweave_analysis.causal.module import ModuleMediation, both_chains, mediate_module
from coweave_analysis.causal.partial import Adjustment
from coweave_analysis.causal.roles import fewest_features
from coweave_analysis.causal.spec import CausalWgcnaSpec
from coweave_analysis.causal.weights import effective_sample_size
from coweave_analysis.errors import listing
from coweave_analysis.progress import Advance, Run

MAX_IMPUTED_SHARE = 0.2
#: Samples beyond the confounders' columns: below the first there is no mediation, below the second a warning.
MIN_SAMPLES, FEW_SAMPLES = 10, 40
_FEW_IN_GROUP = 10
_ROLE_ORDER = {"direct": 0, "linked": 1, "follower": 2}


@dataclass(eq=False)
class Mediators:
    #: Each module's rows of `mediation`, and its further columns of `module_tests`.
    frames: list[pd.DataFrame] = field(default_factory=list)
    modules: dict[int, dict[str, Any]] = field(default_factory=dict)
    #: Features of those modules that have no row, by reason.
    left_out: dict[str, list[str]] = field(default_factory=lambda: {"mostly_imputed": [], "no_variation": []})


def find_mediators(
    cohort: Cohort,
    spec: CausalWgcnaSpec,
    directions: dict[int, str],
    tests: list[pd.DataFrame],
    run: Run,
    advance: Advance,
) -> Mediators:
    """Mediation in the modules of `directions`, whose features have the `tests` in the same order."""
    found = Mediators()
    if not directions or not _enough_samples(cohort, run):
        return found
    counts = resample_counts(spec.seed, range(spec.resamples), len(cohort.phenotype))
    results, skipped, tested, groups = {}, [], {}, []
    for module, test in zip(directions, tests, strict=False):
        test, values = _candidates(cohort, module, test, found.left_out)
        if len(test) < fewest_features(len(values)):
            skipped.append(module)
            continue
        chains = both_chains(
            cohort.eigengenes[module],
            cohort.phenotype,
            cohort.confounders,
            binary=cohort.design.reference is not None,
            interaction=spec.interaction,
            cap=spec.weight_cap,
        )
        tested[module] = test
        groups.append((chains, values))
    effects = mediate_groups(groups, counts, lambda batch: run.spread(batch, advance))
    for (module, test), (chains, values), by_chain in zip(tested.items(), groups, effects, strict=True):
        results[module] = result = mediate_module(
            pd.Index(test.feature),
            values,
            chains,
            by_chain,
            imputed=np.isnan(cohort.values(cohort.labels == module))[:, test.index],
            differential=test.fdr.to_numpy() < spec.alpha,
            direction=directions[module],
            alpha=spec.alpha,
        )
        frame = result.frame.assign(module=module, imputed_share=test.imputed_share.to_numpy())
        found.frames.append(frame.iloc[np.lexsort((frame.link_p, frame.role.map(_ROLE_ORDER)))])
        found.modules[module] = _module_columns(result)
    _warn_of_omissions(found, skipped, fewest_features(len(cohort.phenotype)), run)
    _warn_of_fits(results, found, len(cohort.phenotype), spec, run)
    return found


def _candidates(
    cohort: Cohort, module: int, test: pd.DataFrame, left_out: dict[str, list[str]]
) -> tuple[pd.DataFrame, Floats]:
    """The rows of `test` that can be mediators, and their values with gaps filled as for the eigengene."""
    members = cohort.labels == module
    values = fill_gaps(cohort.network.matrix.values[:, members])[cohort.design.rows]
    imputed = test.imputed_share.to_numpy() > MAX_IMPUTED_SHARE
    flat = ~Adjustment(cohort.confounders, cohort.eigengenes[module]).residuals(values).any(axis=0) & ~imputed
    left_out["mostly_imputed"] += list(test.feature[imputed])
    left_out["no_variation"] += list(test.feature[flat])
    return test[~(imputed | flat)], values[:, ~(imputed | flat)]


def _module_columns(result: ModuleMediation) -> dict[str, Any]:
    columns: dict[str, Any] = {"n_mediators": len(result.frame), "n_components": result.n_components}
    for name, chain in result.chains.items():
        columns[f"{name}_effective_n"] = effective_sample_size(chain.weights.relative)
        columns[f"{name}_capped"] = int(np.sum(chain.weights.capped))
    return columns | {"usable_resamples": result.chains["forward"].usable_resamples}


def _enough_samples(cohort: Cohort, run: Run) -> bool:
    n_samples, n_columns = cohort.confounders.shape
    if n_samples < MIN_SAMPLES + n_columns:
        run.warn(
            "too_few_samples_for_mediation",
            f"Mediation was not run: it needs {MIN_SAMPLES + n_columns} samples, and has {n_samples}.",
            "Use module_tests and feature_tests, or add samples.",
        )
        return False
    smallest = np.unique_counts(cohort.phenotype).counts.min() if cohort.design.levels else n_samples
    if n_samples < FEW_SAMPLES + n_columns or smallest < _FEW_IN_GROUP:
        group = f", {smallest} of them in the smaller group" if cohort.design.levels else ""
        run.warn(
            "few_samples_for_mediation",
            f"With {n_samples} samples{group}, bootstrap intervals are rough and direct links are easily "
            "missed.",
            "Do not take 'follower' as evidence that a feature has no effect. Add samples if you can.",
        )
    return True


def _warn_of_omissions(found: Mediators, skipped: list[int], fewest: int, run: Run) -> None:
    if imputed := found.left_out["mostly_imputed"]:
        run.warn(
            "mediators_mostly_imputed",
            f"Missing in over {MAX_IMPUTED_SHARE:.0%} of the samples, and so not tested as mediators: "
            f"{listing(imputed, 3)}.",
            "See feature_tests, which uses their observed values.",
        )
    if flat := found.left_out["no_variation"]:
        run.warn(
            "mediators_without_variation",
            f"Determined by their eigengene and the confounders in the tested samples, and so not tested as "
            f"mediators: {listing(flat, 3)}.",
            "Nothing, unless you expected these to vary.",
        )
    if skipped:
        run.warn(
            "module_too_small",
            f"Mediation was not run in modules {listing(skipped)}, which have fewer than {fewest} usable "
            "features. With this many samples, their direct links would often be false.",
            "See their features in feature_tests, or use larger modules.",
        )


def _warn_of_fits(
    results: dict[int, ModuleMediation], found: Mediators, n_samples: int, spec: CausalWgcnaSpec, run: Run
) -> None:
    if separated := [module for module, result in results.items() if result.frame.penalised.any()]:
        run.warn(
            "separation",
            f"In modules {listing(separated)}, the eigengene, a feature or a confounder separates the "
            "groups, so ordinary log-odds would be infinite. Rows marked penalised use a normal prior of "
            f"SD {PRIOR_SD} per SD.",
            "Read the signs of those forward effects, not their sizes. role and call do not depend on them.",
        )
    if any(result.chains["reverse"].weights.penalised[0] for result in results.values()):
        run.warn(
            "confounders_separate_groups",
            "For some values of the confounders only one group occurs, so the model of the weights was "
            "penalised, and those samples say little about the phenotype's effect.",
            "Look for a batch or level that holds one group only, and merge or exclude it.",
        )
    uneven = [
        module
        for module, columns in found.modules.items()
        if min(columns["forward_effective_n"], columns["reverse_effective_n"]) < n_samples / 2
    ]
    if uneven:
        run.warn(
            "extreme_weights",
            f"In modules {listing(uneven)}, the confounders predict the module or the phenotype so well that "
            "the weights leave less than half the effective sample size.",
            "See the effective sizes in module_tests. A lower weight_cap gives narrower intervals.",
        )
    usable = min((columns["usable_resamples"] for columns in found.modules.values()), default=spec.resamples)
    if usable < 0.95 * spec.resamples:
        run.warn(
            "resamples_unusable",
            f"In {spec.resamples - usable} of {spec.resamples} resamples the phenotype did not vary given "
            "the confounders. The intervals rest on the others, and are too narrow.",
            "Add samples to the smaller group, or use fewer confounders.",
        )
