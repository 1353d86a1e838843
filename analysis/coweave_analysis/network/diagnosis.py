"""Warnings about a network that finished but may mislead."""

import numpy as np

from coweave_analysis.network.construction import Network
from coweave_analysis.network.options import NetworkOptions
from coweave_analysis.network.soft_threshold import scale_free_power
from coweave_analysis.progress import Run

_FEW_SAMPLES = 15


def diagnose_samples(n_samples: int, run: Run) -> None:
    if n_samples < _FEW_SAMPLES:
        run.warn(
            "few_samples",
            f"With {n_samples} samples, correlations are so noisy that chance alone makes modules.",
            f"Use at least {_FEW_SAMPLES} samples, and better 20; or test features one at a time.",
        )


def diagnose(network: Network, options: NetworkOptions, run: Run) -> None:
    _diagnose_power(network, options, run)
    if network.undefined_pairs:
        run.warn(
            "undefined_correlations",
            f"{network.undefined_pairs:,} pairs of features share too few samples, or have no spread on "
            "them. They were taken as unconnected.",
            "Filter features more strictly for missing values, or impute them.",
        )
    shares = np.bincount(network.labels) / len(network.labels)
    if len(shares) == 1:
        run.warn(
            "no_modules",
            f"No group of {options.min_module_size} or more features is co-expressed at power "
            f"{network.power:g}.",
            "Lower network.min_module_size or network.power, and check the transform.",
        )
        return
    if shares[0] > 0.5:
        run.warn(
            "mostly_unassigned",
            f"{shares[0]:.0%} of the features are in no module.",
            "Lower top_features to leave out noisy features, or lower network.power or "
            "network.min_module_size.",
        )
    if shares[1:].max() > 0.5:
        run.warn(
            "giant_module",
            f"Module {shares[1:].argmax() + 1} holds {shares[1:].max():.0%} of the features, so one source "
            "of variation dominates.",
            "See in module_traits whether it follows a batch, a tissue or outliers, and remove that first. "
            "Otherwise try a signed network or a higher network.deep_split.",
        )


def _diagnose_power(network: Network, options: NetworkOptions, run: Run) -> None:
    if scale_free_power(network.fits, options) is None:
        chosen = "as given" if options.power else "the usual choice for this many samples"
        run.warn(
            "no_scale_free_fit",
            f"No moderate power gives a scale-free fit above {options.min_fit:g} with a falling slope. "
            f"Power {network.power:g} was used, {chosen}.",
            "Look for a strong driver such as batch or tissue, and do not preselect features by "
            "differential expression. If the driver is what you study, this power is reasonable.",
        )
    elif (network.fits.slope[network.fits.power == network.power] > 0).any():
        run.warn(
            "positive_slope",
            f"At power {network.power:g} highly connected features are the common ones, which is the "
            "opposite of a scale-free network.",
            "Raise network.power, or leave it out to have it chosen.",
        )
