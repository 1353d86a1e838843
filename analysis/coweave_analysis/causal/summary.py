"""The head of a causal job's summary: the calls, and what they rest on."""

from typing import Any

import pandas as pd

from coweave_analysis.errors import listing

_CALLS = ("driver", "passenger", "direct", "linked", "follower")
_PUBLISHED_CALLS = ("driver", "passenger", "none")
_READINGS = {
    "forward": "acts on {}",
    "reverse": "responds to {}",
    "not_forward": "is associated with {}, but an effect on it does not account for that",
    "not_reverse": "is associated with {}, but a response to it does not account for that",
    "neither": "is associated with {}, but neither an effect on it nor a response accounts for that",
    "undetermined": "is associated with {}, in an undetermined direction",
}


def summarise_calls(modules: pd.DataFrame, mediation: pd.DataFrame, phenotype: str) -> dict[str, Any]:
    """From the tables `module_tests` and `mediation`. `findings` has one sentence or two per module."""
    differential = [
        _describe_module(row, mediation[mediation.module == row["module"]])
        for row in modules[modules.differential].to_dict("records")
    ]
    findings = [_finding(module, phenotype) for module in differential]
    return {
        "findings": findings or [f"No module is associated with {phenotype!r}."],
        "drivers": list(mediation.feature[mediation.call == "driver"]),
        "calls": _counts(mediation.call, _CALLS),
        "published_calls": _counts(mediation.published_call, _PUBLISHED_CALLS),
        "differential_modules": differential,
    }


def _describe_module(row: dict[str, Any], features: pd.DataFrame) -> dict[str, Any]:
    return {
        **{key: row[key] for key in ("module", "color", "size", "direction", "basis", "effect_sd", "fdr")},
        "name": row["name"] if pd.notna(row["name"]) else None,
        "direct_features": list(features.feature[features.role == "direct"]),
        "calls": _counts(features.call, _CALLS),
        "published_calls": _counts(features.published_call, _PUBLISHED_CALLS),
    }


def _counts(calls: pd.Series, names: tuple[str, ...]) -> dict[str, int]:
    return {name: int((calls == name).sum()) for name in names}


def _finding(module: dict[str, Any], phenotype: str) -> str:
    reading = _READINGS[module["direction"]].format(repr(phenotype))
    direct, calls = listing(module["direct_features"]), module["calls"]
    if not any(calls.values()):
        features = "Its features were not tested as mediators."
    elif calls["passenger"]:
        features = f"Passengers: {calls['passenger']:,} of its features."
    elif direct:
        features = f"Drivers: {direct}." if calls["driver"] else f"Directly linked: {direct}."
    else:
        features = "No single feature shows a link of its own."
    name = f"Module {module['module']} ({module['name'] or module['color']}, size {module['size']:,})"
    return f"{name} {reading}. {features} {module['basis']}"
