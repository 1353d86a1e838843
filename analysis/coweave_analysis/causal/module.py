"""Mediation in one differential module: effects in both directions, roles and calls."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.causal.bootstrap import Mediation
from coweave_analysis.causal.effects import Chain, Variable
from coweave_analysis.causal.partial import partial_correlations
from coweave_analysis.causal.roles import assign_roles
from coweave_analysis.stats.components import standardise


@dataclass(frozen=True, eq=False)
class ModuleMediation:
    #: One row per feature.
    frame: pd.DataFrame
    n_components: int
    #: By direction: "forward" and "reverse".
    chains: dict[str, Mediation]


def both_chains(
    eigengene: Floats, phenotype: Floats, confounders: Floats, *, binary: bool, interaction: bool, cap: float
) -> dict[str, Chain]:
    """Forward is module -> feature -> phenotype. The eigengene is in SDs; the phenotype keeps its unit."""
    module = Variable.continuous(eigengene)
    outcome = Variable(phenotype, True) if binary else Variable.continuous(phenotype, keep_unit=True)
    # Orthogonal columns keep nearly collinear confounders, such as age and its square, clear of ALIASED.
    adjusting = np.ascontiguousarray(standardise(np.linalg.qr(standardise(confounders)).Q).T)
    return {
        "forward": Chain(module, outcome, adjusting, interaction, cap),
        "reverse": Chain(outcome, module, adjusting, interaction, cap),
    }


def mediate_module(
    features: pd.Index,
    values: Floats,
    chains: dict[str, Chain],
    results: dict[str, Mediation],
    *,
    imputed: Bools,
    differential: Bools,
    direction: str,
    alpha: float,
) -> ModuleMediation:
    """`values` is samples by `features`, filled in where `imputed`.

    `differential` marks the features that pass their own test.
    """
    phenotype, confounders = chains["forward"].target.values, chains["forward"].confounders.T
    roles = assign_roles(values, phenotype, confounders, alpha=alpha, imputed=imputed)
    forward, reverse = (differential & result.indirect.excludes_zero for result in results.values())
    driver = (roles.role == "direct") & (direction == "forward")
    columns = {
        "feature": features,
        "role": roles.role,
        "call": np.select(
            [driver, differential & (direction == "reverse")], ["driver", "passenger"], roles.role
        ),
        "published_call": np.select(
            [forward & ~reverse, reverse & ~forward], ["driver", "passenger"], "none"
        ),
        "tracks": features[roles.tracks].where(roles.tracks >= 0),
        "link_r": roles.r,
        "link_p": roles.p,
        "link_fdr": roles.fdr,
        "differential": differential,
    }
    for name, chain in chains.items():
        described = effect_columns(results[name])
        given = (chain.source.values, chain.confounders.T)
        described["sensitivity"] = partial_correlations(values, chain.target.values, *given)
        columns |= {f"{name}_{key}": column for key, column in described.items()}
    columns |= {
        "penalised": results["forward"].penalised,
        "penalised_share": results["forward"].penalised_share,
    }
    return ModuleMediation(pd.DataFrame(columns), roles.n_components, results)


def effect_columns(result: Mediation) -> dict[str, np.ndarray]:
    """One direction's effects, the proportion mediated and the kind of mediation."""
    indirect, direct = result.indirect, result.direct
    one_sign = indirect.value * direct.value > 0
    total = np.where(one_sign, indirect.value + direct.value, np.nan)
    opposed = (indirect.low > 0) != (direct.low > 0)
    return {
        "nie": indirect.value,
        "nie_low": indirect.low,
        "nie_high": indirect.high,
        "nde": direct.value,
        "nde_low": direct.low,
        "nde_high": direct.high,
        "proportion": indirect.value / total,
        "proportion_note": np.where(one_sign, np.array(None), "NIE and NDE differ in sign"),
        "mediation": np.select(
            [~indirect.excludes_zero, ~direct.excludes_zero, opposed],
            ["none", "complete", "inconsistent"],
            "partial",
        ),
    }
