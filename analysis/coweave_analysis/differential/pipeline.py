"""Running a `differential` job."""

from typing import Any

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.datasets import Annotation, Matrix
from coweave_analysis.design import Design, doubt_coded_phenotype
from coweave_analysis.differential import genomic
from coweave_analysis.differential.spec import DifferentialSpec
from coweave_analysis.errors import InputError, listing
from coweave_analysis.feature_annotation import rows_about
from coweave_analysis.genome import excluded_features
from coweave_analysis.independence import doubt_independence
from coweave_analysis.lineage import doubt_adjusted_values, made_from_counts
from coweave_analysis.progress import Run
from coweave_analysis.results import Result, Table
from coweave_analysis.specs import Inputs, take
from coweave_analysis.stats.fdr import benjamini_hochberg
from coweave_analysis.stats.moderated import ModeratedTest, moderated_test

_COLUMNS = {
    "feature": "Feature id",
    "effect": "The level minus the reference, or the slope per unit of the phenotype. On log2 values, a log2 "
    "fold change. Of several levels, that of the one furthest from the reference",
    "t": "Moderated t; missing for three or more groups",
    "p": "Its two-sided p-value, or that of f",
    "fdr": "Benjamini-Hochberg p, over the features tested and not excluded",
    "f": "Moderated F of any difference among the groups",
    "level": "The level that effect is of",
    "mean": "The feature's mean over the samples tested",
    "significant": "Whether fdr is below max_fdr and the effect is larger than min_effect",
    "excluded": "Whether the feature lies in an excluded region",
}
_CONTRASTS = {
    "feature": "Feature id",
    "level": "The level compared with the reference",
    "effect": "The level minus the reference",
    "t": "Moderated t, with the variance from all groups",
    "p": "Its two-sided p-value",
    "fdr": "Benjamini-Hochberg p, over the features, for this level",
}


def find_differences(spec: DifferentialSpec, inputs: Inputs, run: Run) -> Result:
    with run.stage("prepare", 0.2):
        study = spec.study(inputs, run)
        design = spec.design(study.samples)
        matrix, summary = spec.tested_matrix(study, design.rows, run)
        rows = matrix.annotation
        if spec.annotation is not None:
            rows = rows_about(take(inputs, spec.annotation, Annotation).frame, matrix.features)
        regions = spec.excluded_regions(inputs)
        excluded = None if regions is None else excluded_features(matrix.features, rows, regions, run)
    doubt_adjusted_values(study, spec.phenotype, run)
    doubt_coded_phenotype(study.samples, spec.phenotype, design, run)
    if spec.subject is None:
        doubt_independence(study.samples.frame[design.rows], run, within=[spec.phenotype])
    trend = made_from_counts(study) if spec.trend is None else spec.trend

    with run.stage("tests", 0.9 if spec.annotation is None else 0.2):
        width = design.phenotype.shape[1]
        test = moderated_test(matrix.values, design.matrix, range(1, 1 + width), trend=trend)
        tests = _feature_tests(spec, matrix, design, test, excluded)
        _doubt_untested(matrix, test, run)
        order = np.lexsort((-tests["effect"].abs(), tests["fdr"]))
        ranked = tests.iloc[order].reset_index(drop=True)
        described = {name: _COLUMNS[name] for name in tests}
        tables = {"feature_tests": Table(ranked, "Each feature's test, most significant first", described)}
        if width > 1:
            tables["contrasts"] = _contrasts(matrix, design, trend, excluded)
    summary |= _summary(spec, design, test, tests, trend)

    annotation = matrix.annotation
    if spec.annotation is not None:
        with run.stage("regions", 0.9):
            genes = genomic.genes_of(rows)
            if genes is not None and "gene" not in annotation:
                annotation = annotation.assign(gene=genes.reindex(matrix.features))
            if distribution := genomic.distribution_table(tests, rows):
                tables["region_distribution"] = distribution
            if spec.regions is not None and _can_find_regions(rows, design, run):
                found = genomic.region_table(spec, spec.regions, matrix, design, tests, rows, genes)
                tables["regions"], summary["regions"] = found
    return Result(summary, {name: table.annotated(annotation) for name, table in tables.items()})


def _fdr(test: ModeratedTest, excluded: Bools | None) -> Floats:
    return test.fdr if excluded is None else benjamini_hochberg(np.where(excluded, np.nan, test.p))


def _feature_tests(
    spec: DifferentialSpec, matrix: Matrix, design: Design, test: ModeratedTest, excluded: Bools | None
) -> pd.DataFrame:
    """In the matrix's order."""
    furthest = np.nan_to_num(np.abs(test.effects)).argmax(axis=1)
    effect, fdr = test.effects[np.arange(len(furthest)), furthest], _fdr(test, excluded)
    frame = pd.DataFrame(
        {"feature": matrix.features, "effect": effect, "t": test.statistic, "p": test.p, "fdr": fdr}
    )
    if len(design.levels) > 1:
        frame = frame.assign(t=np.nan, f=test.statistic, level=pd.Index(design.levels)[furthest])
    frame = frame.assign(
        mean=test.mean, significant=(fdr < spec.max_fdr) & (np.abs(effect) > spec.min_effect)
    )
    return frame if excluded is None else frame.assign(excluded=excluded)


def _contrasts(matrix: Matrix, design: Design, trend: bool, excluded: Bools | None) -> Table:
    frames = []
    for column, level in enumerate(design.levels, start=1):
        test = moderated_test(matrix.values, design.matrix, column, trend=trend)
        columns = (matrix.features, level, test.effect, test.statistic, test.p, _fdr(test, excluded))
        frames.append(
            pd.DataFrame(dict(zip(_CONTRASTS, columns, strict=True))).sort_values("p", kind="stable")
        )
    return Table(pd.concat(frames, ignore_index=True), "Each level against the reference", _CONTRASTS)


def _doubt_untested(matrix: Matrix, test: ModeratedTest, run: Run) -> None:
    untested = np.isnan(test.p)
    if untested.all():
        raise InputError(
            "No feature could be tested: none both varies and has values in every group. Check the matrix, "
            "or impute its gaps with a preprocess job.",
            code="too_few_features",
            field="matrix",
        )
    if untested.any():
        run.warn(
            "features_not_tested",
            f"{untested.sum():,} features have no p-value, because their gaps leave too little to compare: "
            f"{listing(matrix.features[untested], 3)}.",
            "A feature absent from one group may be the most interesting. If gaps mean low abundance, impute "
            "them with a preprocess job.",
        )


def _can_find_regions(rows: pd.DataFrame, design: Design, run: Run) -> bool:
    if not genomic.has_probe_positions(rows):
        reason, next_step = (
            "the annotation has no probe positions",
            "For regions, add the columns chrom and position.",
        )
    elif len(design.levels) > 1:
        reason, next_step = "there are more than two groups", "Name two groups in case and reference."
    else:
        return True
    run.warn("no_region_search", f"No regions were sought, because {reason}.", next_step)
    return False


def _summary(
    spec: DifferentialSpec, design: Design, test: ModeratedTest, tests: pd.DataFrame, trend: bool
) -> dict[str, Any]:
    effects = tests["effect"][tests["significant"]]
    sizes = design.phenotype.sum(axis=0).astype(int).tolist()
    groups = [design.reference, *design.levels], [len(design.phenotype) - sum(sizes), *sizes]
    return {
        "phenotype": spec.phenotype,
        "reference": design.reference,
        "groups": dict(zip(*groups, strict=True)) if design.levels else None,
        "confounders": design.confounders.types,
        "test": "F" if len(design.levels) > 1 else "t",
        "trend": bool(trend),
        # JSON has no infinity: null is a prior that fixes the variance.
        "prior_df": float(test.prior.df) if np.isfinite(test.prior.df) else None,
        "prior_variance": float(np.nanmedian(test.prior.variance)),
        "n_tested": int(tests["fdr"].notna().sum()),
        "n_significant": len(effects),
        "n_up": int((effects > 0).sum()),
        "n_down": int((effects < 0).sum()),
    }
