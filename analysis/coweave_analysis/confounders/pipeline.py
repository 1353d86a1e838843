"""Running a `confounders` job."""

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Floats
from coweave_analysis.confounders.anova import TermTest, association, type_three
from coweave_analysis.confounders.spec import ConfoundersSpec
from coweave_analysis.design import is_grouped
from coweave_analysis.errors import InputError, listing
from coweave_analysis.progress import Run
from coweave_analysis.results import Result, Table
from coweave_analysis.specs import Inputs
from coweave_analysis.stats.fdr import benjamini_hochberg

_LEVEL = 0.05
_VARIABLES = {
    "variable": "Sample column",
    "type": "How it entered the model: categorical or continuous",
    "df": "The degrees of freedom that the other variables leave it",
    "mean_f": "Mean F over the features. An irrelevant variable expects a little over 1",
    "mean_ms": "Mean of the features' mean squares",
    "mean_p": "Mean of the features' p-values",
    "share_significant": f"The share of features with a Benjamini-Hochberg p below {_LEVEL}",
    "permutation_p": "How often it explains as much of the features with a random sign on each sample",
    "variance_share": "The mean share of a feature's variance that it alone explains",
    "aliased_with": "The variables that determine it, wholly or for some levels",
}
_PHENOTYPE = {
    "phenotype_association": "How closely it goes with the phenotype: |r|, or its like for categories",
    "phenotype_p": "Large-sample p-value of that association",
}
_FEATURES = {
    "feature": "Feature id",
    "variable": "Sample column",
    "f": "Type-III F",
    "p": "Its p-value",
    "fdr": "Benjamini-Hochberg p, over the features, for this variable",
}


def screen_confounders(spec: ConfoundersSpec, inputs: Inputs, run: Run) -> Result:
    with run.stage("prepare", 0.15):
        study = spec.study(inputs, run)
        model = spec.model(study.samples)
        matrix, summary = spec.tested_matrix(study, model.rows, run)
    terms = model.terms
    with run.stage("anova", 0.9) as advance:
        rng = np.random.default_rng(spec.seed)
        tests = type_three(matrix.values, terms, permutations=spec.permutations, rng=rng, advance=advance)
    if all(test.df and np.isnan(test.f).all() for test in tests.values()):
        raise InputError(
            "No feature varies and has enough values for this model. Name fewer traits.",
            code="too_few_features",
            field="traits",
        )
    fdr = {name: benjamini_hochberg(test.p) for name, test in tests.items()}
    variables = pd.DataFrame(
        [_row(name, test, is_grouped(model.columns[name]), fdr[name]) for name, test in tests.items()],
        columns=list(_VARIABLES),
    )
    described = _VARIABLES
    if spec.phenotype is not None:
        variables[list(_PHENOTYPE)] = [
            (np.nan, np.nan) if name == spec.phenotype else association(term, terms[spec.phenotype])
            for name, term in terms.items()
        ]
        described = _VARIABLES | _PHENOTYPE
    variables = variables.sort_values("mean_f", ascending=False, kind="stable", ignore_index=True)
    features = pd.concat(
        [
            pd.DataFrame(
                {"feature": matrix.features, "variable": name, "f": test.f, "p": test.p, "fdr": fdr[name]}
            )
            for name, test in tests.items()
        ],
        ignore_index=True,
    )
    if aliased := [name for name, test in tests.items() if test.df < terms[name].shape[1]]:
        run.warn(
            "aliased_variables",
            f"Other variables determine {listing(aliased)}, wholly or for some levels. Only what is left of "
            "each could be tested.",
            "See aliased_with, and screen again with one variable of each such group.",
        )
    influential = variables["variable"][variables["permutation_p"] <= _LEVEL]
    summary |= {
        "influential": [name for name in influential if name != spec.phenotype],
        "aliased": aliased,
        "columns_not_screened": [name for name in study.samples.frame if name not in terms],
    }
    tables = {
        "variables": Table(
            variables, "How much each sample variable moves the features, given the others", described
        ),
        "feature_anova": Table(features, "Each variable's test in each feature", _FEATURES).annotated(
            matrix.annotation
        ),
    }
    return Result(summary, tables)


def _row(name: str, test: TermTest, grouped: bool, fdr: Floats) -> tuple[object, ...]:
    tested = ~np.isnan(test.f)
    f, mean_square, p, significant, share = (
        column[tested].mean() if tested.any() else np.nan
        for column in (test.f, test.mean_square, test.p, fdr < _LEVEL, test.variance_share)
    )
    kind = "categorical" if grouped else "continuous"
    return (
        name,
        kind,
        test.df,
        f,
        mean_square,
        p,
        significant,
        test.permutation_p,
        share,
        "; ".join(test.aliased_with),
    )
