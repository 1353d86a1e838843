"""Inverse probability weights of a source variable given the confounders (Robins et al. 2000)."""

from typing import NamedTuple

import numpy as np

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.causal.logistic import fit_logistic
from coweave_analysis.causal.regression import residuals_of, weighted_variance


class Weights(NamedTuple):
    #: Resamples by samples: the weights that the mediator model uses.
    values: Floats
    #: The same, relative to a sample whose confounders say nothing about the source. The cap applies here.
    relative: Floats
    capped: Bools
    #: Per resample: the confounders separate a binary source, so its model was penalised.
    penalised: Bools


def inverse_probability_weights(
    source: Floats, whitened: Floats, counts: Floats, *, binary: bool, cap: float, tolerance: float
) -> Weights:
    """1 / P(source | confounders) for a 0/1 source; for a continuous one, a ratio of normal densities.

    `whitened` comes from `regression.whiten`, and `counts` is resamples by samples.
    """
    penalised, marginal = np.zeros(len(counts), bool), np.ones_like(counts)
    if whitened.shape[1] == 1:
        uncapped = np.ones_like(counts)
    elif binary:
        fits = fit_logistic(
            whitened,
            counts,
            source,
            np.empty((0, len(source))),
            penalise=penalised[:0],
            interaction=False,
            tolerance=tolerance,
        )
        margins = (2 * source - 1) * (fits.base[:, None, :] @ whitened)[:, 0]
        cases = np.mean(counts * source, axis=1, keepdims=True)
        penalised, marginal = fits.base_penalised, np.where(source > 0, cases, 1 - cases)
        uncapped = marginal * (1 + _bounded_exp(-margins))
    else:
        uncapped = _bounded_exp(
            _log_density(source, whitened[:, :1], counts) - _log_density(source, whitened, counts)
        )
    relative = np.minimum(uncapped, cap)
    return Weights(relative / marginal, relative, uncapped > cap, penalised)


def _log_density(source: Floats, whitened: Floats, counts: Floats) -> Floats:
    """Up to a constant, under a normal linear model on these columns."""
    n_samples = len(source)
    residuals = residuals_of(source, whitened, counts / n_samples)
    df = n_samples - whitened.any(axis=2).sum(axis=1)
    variance = (weighted_variance(residuals, counts) / df)[:, None]
    return -0.5 * (residuals**2 / variance + np.log(variance))


def _bounded_exp(exponents: Floats) -> Floats:
    return np.exp(np.minimum(exponents, 100))


def effective_sample_size(weights: Floats) -> float:
    """Kish's: how many equally weighted samples would be as precise."""
    return float(weights.sum() ** 2 / np.sum(weights**2))
