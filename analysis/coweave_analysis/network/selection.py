"""Which samples and features of a study enter its network."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Bools
from coweave_analysis.datasets import Matrix
from coweave_analysis.errors import InputError, listing
from coweave_analysis.filtering import good_samples_features, most_variable
from coweave_analysis.network.spec import NetworkSpec
from coweave_analysis.outliers import (
    OUTLIER_Z,
    isolation,
    main_branch,
    sample_distances,
    sample_tree,
    standardised_connectivity,
    warn_of_outliers,
)
from coweave_analysis.progress import Run
from coweave_analysis.study import Study


@dataclass(frozen=True, eq=False)
class Selection:
    #: With the samples that stayed, and all features.
    study: Study
    #: The same samples, and the features to analyse.
    matrix: Matrix
    #: The features to analyse and those that failed the filter, in input order.
    reported: pd.Index
    #: Before the sample tree was cut: sample, z_k, outlier, isolation, tree_height, analysed.
    quality: pd.DataFrame


def select(study: Study, spec: NetworkSpec, run: Run, only: pd.Index | None = None) -> Selection:
    """Filter, take the most variable features (or `only` these), and look for outlying samples."""
    offered = study.matrix.features.isin(only) if only is not None else None
    study, matrix, unfit = _filter(study, spec, offered)
    distances = sample_distances(matrix.values)
    z, tree = standardised_connectivity(distances), sample_tree(distances)
    heights = np.empty(2 * len(z) - 1)
    heights[tree[:, :2].astype(int)] = tree[:, 2:3]
    quality = pd.DataFrame({"sample": matrix.samples, "z_k": z, "outlier": z < OUTLIER_Z})
    quality = quality.assign(isolation=isolation(distances), tree_height=heights[: len(z)])
    if spec.sample_tree_height is not None:
        kept = main_branch(tree, spec.sample_tree_height)
        if kept.sum() < 4:
            raise InputError(
                f"Cut at {spec.sample_tree_height:g}, the sample tree's largest group has {kept.sum()} "
                f"samples. Its joins lie between {tree[0, 2]:.4g} and {tree[-1, 2]:.4g}: cut it higher.",
                code="too_few_samples",
                field="sample_tree_height",
            )
        study, matrix, unfit = _filter(_keep(study, kept, "outside_sample_tree"), spec, offered)
    quality["analysed"] = quality["sample"].isin(matrix.samples)
    _check_models(study, spec)
    _warn(study, unfit, quality, run)
    features = study.matrix.features
    return Selection(study, matrix, features[features.isin(matrix.features.append(unfit))], quality)


def _filter(study: Study, spec: NetworkSpec, offered: Bools | None) -> tuple[Study, Matrix, pd.Index]:
    matrix = study.matrix if offered is None else study.matrix.take_features(offered)
    samples, features = good_samples_features(matrix.values)
    if samples.sum() < 4 or features.sum() < 4:
        raise InputError(
            f"Only {features.sum()} features and {samples.sum()} samples are left without those that are "
            "constant or half missing, and a network needs 4 of each. Check how the matrix was read.",
            code="too_few_features" if features.sum() < 4 else "too_few_samples",
            field="matrix",
        )
    unfit = matrix.features[~features]
    matrix = matrix if samples.all() else matrix.take_samples(samples)
    matrix = matrix if features.all() else matrix.take_features(features)
    if offered is None:
        matrix = matrix.take_features(most_variable(matrix.values, spec.top_features, spec.rank_features_by))
    return _keep(study, samples, "mostly_missing"), matrix, unfit


def _keep(study: Study, samples: Bools, reason: str) -> Study:
    left_out = study.summary["samples_left_out"]
    left_out = left_out | {reason: [*left_out.get(reason, []), *study.matrix.samples[~samples]]}
    study = replace(study, summary=study.summary | {"samples_left_out": left_out})
    if samples.all():
        return study
    return replace(
        study, matrix=study.matrix.take_samples(samples), samples=study.samples.take_samples(samples)
    )


def _check_models(study: Study, spec: NetworkSpec) -> None:
    """The samples that left since submission may have taken a group or a confounder's level with them."""
    left_out = study.summary["samples_left_out"]
    if gone := [*left_out["mostly_missing"], *left_out.get("outside_sample_tree", [])]:
        try:
            spec.check_models(study.samples)
        except InputError as error:
            cause = f"Left out as half missing or outside the sample tree: {listing(gone)}. Without them:"
            raise InputError(f"{cause} {error.message}", code=error.code, field=error.field) from None


def _warn(study: Study, unfit: pd.Index, quality: pd.DataFrame, run: Run) -> None:
    if len(unfit):
        run.warn(
            "features_removed",
            f"Constant, or missing in half the samples or more, and so unassigned: {listing(unfit, 3)}.",
            "Nothing, unless you expected these to vary.",
        )
    if missing := study.summary["samples_left_out"]["mostly_missing"]:
        run.warn(
            "samples_removed",
            f"Left out because half their values or more are missing: {listing(missing)}.",
            "Check these samples in the matrix.",
        )
    next_step = "See the samples table. If they are faulty, name them in exclude_samples."
    warn_of_outliers(quality[quality.analysed], next_step, run)
