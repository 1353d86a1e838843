"""Which modules and features follow the phenotype, and in which direction."""

from typing import Any

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Floats
from coweave_analysis.causal.cohort import Cohort
from coweave_analysis.causal.direction import UNDETERMINED, decide_direction
from coweave_analysis.causal.instruments import Evidence, weigh_anchors
from coweave_analysis.causal.partial import Adjustment
from coweave_analysis.causal.spec import CausalWgcnaSpec
from coweave_analysis.errors import listing
from coweave_analysis.lineage import made_from_counts
from coweave_analysis.network.colors import color_name
from coweave_analysis.progress import Run
from coweave_analysis.stats.components import standardise
from coweave_analysis.stats.moderated import moderated_test


def module_tests(cohort: Cohort, spec: CausalWgcnaSpec, run: Run) -> pd.DataFrame:
    """One row per module, most significant first, with a direction for the differential ones."""
    modules = list(cohort.eigengenes)
    vectors = np.reshape(list(cohort.eigengenes.values()), (len(modules), len(cohort.phenotype))).T
    frame = _tests(vectors, cohort).assign(module=modules, direction=UNDETERMINED)
    frame["basis"] = "The module is not associated with the phenotype, so there is no link to direct."
    frame["color"] = [color_name(module) for module in modules]
    frame["name"] = [cohort.network.names.get(module) for module in modules]
    frame["size"] = [np.sum(cohort.network.labels == module) for module in modules]
    varies = Adjustment(cohort.confounders).residuals(vectors).any(axis=0)
    frame["differential"] = (frame.fdr < spec.alpha) & varies
    frame["effect_sd"] = frame.effect / pd.DataFrame(vectors).std()
    frame = by_significance(frame).set_index("module")

    scaled = dict(zip(modules, standardise(vectors).T, strict=True))
    differential = {module: scaled[module] for module in frame.index[frame.differential]}
    conflicts = []
    for module in differential:
        forward, reverse = _anchor_evidence(cohort, module, differential, spec.alpha)
        decided = decide_direction(spec.design, forward, reverse)
        conflicts += [module] * decided.conflict
        found = {"direction": decided.direction, "basis": decided.basis}
        for name, value in (found | _columns("forward", forward) | _columns("reverse", reverse)).items():
            frame.loc[module, name] = value
    if conflicts:
        run.warn(
            "direction_conflict",
            f"The design and anchors contradict each other in modules {listing(conflicts)}, whose direction "
            "is therefore undetermined. Feedback, an anchor with a second route, or chance can do that.",
            "Read basis in module_tests, and leave out the evidence that you trust less.",
        )
    return frame.reset_index()


def feature_tests(cohort: Cohort, modules: list[int]) -> list[pd.DataFrame]:
    """For each of `modules`, its features in the network's order, with a prior and FDR of its own."""
    if not modules:
        return []
    trend = made_from_counts(cohort.network.study)
    analysed = cohort.labels >= 0
    fdr_all = _tests(cohort.values(analysed), cohort, trend=trend).fdr.to_numpy()
    frames = []
    for module in modules:
        members = cohort.labels == module
        values = cohort.values(members)
        frame = _tests(values, cohort, trend=trend).assign(
            feature=cohort.network.matrix.features[members],
            module=module,
            fdr_all=fdr_all[members[analysed]],
            imputed_share=np.isnan(values).mean(axis=0),
        )
        frames.append(frame)
    return frames


def _tests(values: Floats, cohort: Cohort, *, trend: bool = False) -> pd.DataFrame:
    test = moderated_test(values, cohort.design.matrix, 1, trend=trend)
    return pd.DataFrame(
        {"effect": test.effect, "t": test.statistic, "p": test.p, "fdr": test.fdr, "mean": test.mean}
    )


def by_significance(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.iloc[np.lexsort((-frame.effect.abs(), frame.fdr))]


def _anchor_evidence(
    cohort: Cohort, module: int, differential: dict[int, Floats], alpha: float
) -> tuple[Evidence | None, Evidence | None]:
    vector, phenotype, confounders = differential[module], cohort.phenotype, cohort.confounders
    forward = reverse = None
    if anchors := cohort.feature_anchors:
        rivals = {other: values for other, values in differential.items() if other != module}
        forward = weigh_anchors(anchors, vector, phenotype, confounders, alpha=alpha, rivals=rivals)
    if anchors := cohort.phenotype_anchors:
        reverse = weigh_anchors(anchors, phenotype, vector, confounders, alpha=alpha)
    return forward, reverse


def _columns(direction: str, evidence: Evidence | None) -> dict[str, Any]:
    if evidence is None or not evidence.anchors:
        return {}
    columns = {"anchor_f": evidence.f, "anchor_p": evidence.p, "effect": evidence.effect}
    if np.isfinite(evidence.low):
        columns |= {"effect_low": evidence.low, "effect_high": evidence.high}
    return {f"{direction}_{name}": value for name, value in columns.items()}
