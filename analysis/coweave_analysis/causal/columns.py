"""The causal tables: their columns in order, with types and meanings."""

from collections.abc import Sequence

import pandas as pd

from coweave_analysis.results import Table

#: A column's name, and its type and description.
_Columns = dict[str, tuple[str, str]]

_MODULE = {"module": ("int64", "Module number")}
_FEATURE = {"feature": ("str", "Feature id")}
_IMPUTED = {"imputed_share": ("float64", "Share of the tested samples in which the feature is missing")}
_EFFECT = "Change in the {} per unit of the phenotype, or in the case against the reference group"


def _test(family: str) -> _Columns:
    return {
        "t": ("float64", "Moderated t, given the confounders"),
        "p": ("float64", "Two-sided p-value"),
        "fdr": ("float64", f"Benjamini-Hochberg adjusted p-value, {family}"),
    }


def _anchor_columns(direction: str, side: str, exposure: str, outcome: str, unit: str) -> _Columns:
    columns = {
        "anchor_f": f"Partial F of anchors.{side} on the {exposure}; 10 is strong",
        "anchor_p": f"P-value of strong anchors.{side} against the {outcome}",
        "effect": f"Causal effect of the {exposure} on the {outcome} that those anchors imply, in {unit}",
        "effect_low": f"Lower end of the 95% Anderson-Rubin interval of {direction}_effect",
        "effect_high": "Its upper end. Both are missing if the interval is empty or unbounded",
    }
    return {f"{direction}_{name}": ("float64", text) for name, text in columns.items()}


def _weight_columns(direction: str) -> _Columns:
    return {
        f"{direction}_effective_n": (
            "float64",
            f"Effective sample size under the {direction} model's weights",
        ),
        f"{direction}_capped": ("Int64", f"Samples whose {direction} weight was cut to weight_cap"),
    }


def _effect_columns(direction: str, source: str, target: str, unit: str) -> _Columns:
    columns = {
        "nie": ("float64", f"Natural indirect effect, {source} -> feature -> {target}, in {unit}"),
        "nie_low": ("float64", f"Lower end of the 95% percentile bootstrap interval of {direction}_nie"),
        "nie_high": ("float64", f"Upper end of the interval of {direction}_nie"),
        "nde": ("float64", f"Natural direct effect of the {source} on the {target}, in the same unit"),
        "nde_low": ("float64", f"Lower end of the 95% percentile bootstrap interval of {direction}_nde"),
        "nde_high": ("float64", f"Upper end of the interval of {direction}_nde"),
        "proportion": ("float64", "Proportion mediated, NIE / (NIE + NDE), when both have one sign"),
        "proportion_note": ("str", f"Why {direction}_proportion is missing"),
        "mediation": (
            "str",
            "none if NIE's interval holds 0; complete if only NDE's does; else partial, or inconsistent "
            "if they have opposite signs",
        ),
        "sensitivity": (
            "float64",
            f"Partial correlation of the feature and the {target} given the {source} and confounders: an "
            "unmeasured confounder that correlates them this much erases the NIE",
        ),
    }
    return {f"{direction}_{name}": column for name, column in columns.items()}


_REVERSE_UNIT = "SDs of the eigengene per unit of the phenotype"
_TABLES: dict[str, tuple[str, _Columns]] = {
    "module_tests": (
        "Each eigengene against the phenotype, and the direction of that link; most significant first",
        {
            **_MODULE,
            "effect": ("float64", _EFFECT.format("unit-length eigengene")),
            **_test("over the modules"),
            "direction": (
                "str",
                "forward (module -> phenotype), reverse (phenotype -> module), not_forward, not_reverse, "
                "neither or undetermined",
            ),
            "basis": ("str", "The evidence for the direction, or what could supply it"),
            "color": ("str", "The module's colour name"),
            "name": ("str", "A given module's own name, unless that is its number"),
            "size": ("int64", "Number of features"),
            "differential": ("bool", "Whether fdr is below alpha"),
            "effect_sd": ("float64", "The effect in SDs of the eigengene"),
            **_anchor_columns(
                "forward",
                "features",
                "module",
                "phenotype",
                "the phenotype's units (for groups, probability) per SD of the eigengene",
            ),
            **_anchor_columns("reverse", "phenotype", "phenotype", "module", _REVERSE_UNIT),
            "n_mediators": ("Int64", "Features in the mediation table"),
            "n_components": ("Int64", "Principal components that the test of a direct link adjusts for"),
            **_weight_columns("forward"),
            **_weight_columns("reverse"),
            "usable_resamples": ("Int64", "Resamples in which the phenotype varied given the confounders"),
        },
    ),
    "feature_tests": (
        "The features of each differential module against the phenotype",
        {
            **_FEATURE,
            "effect": ("float64", _EFFECT.format("feature")),
            **_test("within the module"),
            **_MODULE,
            "fdr_all": (
                "float64",
                "Adjusted p-value from one test of all analysed features, which does not depend on how "
                "the module was chosen",
            ),
            "mean": ("float64", "Mean over the tested samples"),
            **_IMPUTED,
        },
    ),
    "mediation": (
        "Each feature of a differential module as a mediator in both directions. Errors in role and call "
        "are controlled within a module, not over modules",
        {
            **_MODULE,
            **_FEATURE,
            "role": (
                "str",
                "direct: a link with the phenotype that its module does not explain; linked: significant "
                "alone, but not chosen beside the direct features; follower: no evidence of its own link",
            ),
            "call": (
                "str",
                "driver: direct, in a forward module; passenger: differential, in a reverse module; "
                "otherwise the role",
            ),
            "published_call": (
                "str",
                "driver, passenger or none by the rule of CWGCNA, for comparison with papers that used it. "
                "It does not measure direction",
            ),
            "tracks": ("str", "For a linked feature, the direct feature that it follows most closely"),
            "link_r": ("float64", "Partial correlation with the phenotype given confounders and components"),
            "link_p": ("float64", "Two-sided p-value of link_r, allowing for outliers and unequal variances"),
            "link_fdr": ("float64", "Benjamini-Hochberg adjusted link_p, within the module"),
            "differential": ("bool", "Whether its fdr in feature_tests is below alpha"),
            **_IMPUTED,
            **_effect_columns(
                "forward",
                "module",
                "phenotype",
                "the phenotype's units (for groups, log-odds) per SD of the eigengene",
            ),
            **_effect_columns("reverse", "phenotype", "module", _REVERSE_UNIT),
            "penalised": ("bool", "Whether the groups are separated, so the forward effects are penalised"),
            "penalised_share": ("float64", "Share of the resamples whose forward effects are penalised"),
        },
    ),
    "anchor_scan": (
        "How much of the feature anchors' link with the phenotype each feature explains; largest drop first",
        {
            **_FEATURE,
            "lod_before": ("float64", "The anchors' LOD on the phenotype, on the feature's observed samples"),
            "lod_after": ("float64", "The same after adjusting for the feature"),
            "lod_drop": ("float64", "lod_before minus lod_after"),
            "n": ("int64", "Samples that have the feature and the anchors"),
            "module": ("Int64", "Module number; 0 is unassigned, and missing is not analysed in the network"),
        },
    ),
}


def table(name: str, parts: Sequence[pd.DataFrame]) -> Table:
    """The named table from its parts, with the same columns and types however few the rows."""
    description, columns = _TABLES[name]
    frame = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    frame = frame.reindex(columns=list(columns)).astype({key: kind for key, (kind, _) in columns.items()})
    return Table(frame, description, {key: text for key, (_, text) in columns.items()})
