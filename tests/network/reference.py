"""The simulations on which we must give R's modules. `python -m tests.network.reference` stores R's anew."""

import json
import subprocess
import tempfile
from pathlib import Path

from coweave_analysis.network.options import NetworkOptions
from tests.network.simulation import simulate, write_for_r

STORED = Path(__file__).with_name("r_modules.json")

_VARIANTS = {
    "default": ({}, {}),
    "signed": ({}, {"network_type": "signed", "power": 12}),
    "signed hybrid": ({}, {"network_type": "signed_hybrid"}),
    "mean denominator": ({}, {"tom_denominator": "mean"}),
    "fractional power": ({}, {"power": 4.5}),
    "deep split 0": ({}, {"deep_split": 0}),
    "deep split 4": ({}, {"deep_split": 4, "min_module_size": 11, "merge_height": 0.15}),
    "dendrogram": ({}, {"pam_respects_dendrogram": True, "min_module_size": 15, "deep_split": 3}),
    "no PAM": ({}, {"pam_stage": False}),
    "low cut": ({"n_samples": 30}, {"cut_height": 0.96, "min_module_size": 15}),
    "high merge": ({}, {"merge_height": 0.6, "min_module_size": 15}),
    "gaps": ({"missing": 0.04}, {}),
    "bicor": ({"outliers": 0.02}, {"correlation": "bicor"}),
    "bicor, gaps, signed": (
        {"outliers": 0.02, "missing": 0.03, "n_features": 450},
        {"correlation": "bicor", "max_outlier_share": 0.05, "network_type": "signed", "power": 12},
    ),
}
CASES = {
    f"{recipe}, {name}": (data, {"recipe": recipe, **options})
    for recipe in ("blockwise", "stepwise")
    for name, (data, options) in _VARIANTS.items()
} | {
    "blockwise, signed TOM": ({"n_samples": 25}, {"tom_type": "signed", "power": 3}),
    "blockwise, strict kME": ({}, {"min_kme": 0.6, "min_core_kme": 0.85, "min_module_size": 20}),
    "blockwise, R's defaults": (
        {},
        {
            "tom_type": "signed",
            "min_module_size": 20,
            "pam_respects_dendrogram": True,
            "reassign_threshold": 1e-6,
            "merge_height": 0.15,
        },
    ),
    "blockwise, reassignment": ({}, {"reassign_threshold": 0.5, "min_module_size": 15, "deep_split": 3}),
    "stepwise, no small clusters": ({}, {"recipe": "stepwise", "respect_small_clusters": False}),
    "stepwise, Spearman": ({"outliers": 0.02}, {"recipe": "stepwise", "correlation": "spearman"}),
    "stepwise, Spearman, gaps": (
        {"missing": 0.03, "n_features": 300, "n_modules": 4},
        {"recipe": "stepwise", "correlation": "spearman"},
    ),
}


def case(name, seed=0, **changes):
    data, options = CASES[name]
    values, _ = simulate(1000 * seed + list(CASES).index(name), **data)
    return values, NetworkOptions(**{"power": 6, **options, **changes})


def r_script(folder, cases):
    """Write the cases' files, and return R code that leaves their modules in `modules.json`."""
    for number, (values, _) in enumerate(cases, 1):
        write_for_r(values, folder / f"{number}.csv")
    (folder / "options.json").write_text(json.dumps([options.model_dump() for _, options in cases]))
    return Path(__file__).with_name("modules.R").read_text() + (
        "o <- jsonlite::read_json('options.json')\n"
        "found <- lapply(seq_along(o), function(i) r_modules(read.csv(paste0(i, '.csv')), o[[i]]))\n"
        "jsonlite::write_json(found, 'modules.json')\n"
    )


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        script = r_script(folder, [case(name) for name in CASES])
        versions = "cat(R.version.string, 'WGCNA', format(packageVersion('WGCNA')), file = 'versions')"
        (folder / "script.R").write_text(f"library(WGCNA)\n{script}{versions}")
        subprocess.run(["Rscript", "script.R"], cwd=folder, check=True)
        found = json.loads((folder / "modules.json").read_text())
        stored = {name: " ".join(map(str, labels)) for name, labels in zip(CASES, found, strict=True)}
        STORED.write_text(json.dumps({"made with": (folder / "versions").read_text(), **stored}, indent=0))


if __name__ == "__main__":
    main()
