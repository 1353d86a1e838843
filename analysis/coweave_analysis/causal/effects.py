"""Natural direct and indirect effects by the product method (VanderWeele 2015), for a stack of resamples."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.causal.logistic import fit_logistic
from coweave_analysis.causal.regression import (
    Projection,
    append_column,
    inner,
    moments,
    quotient,
    residuals_of,
    weighted_variance,
    whiten,
)
from coweave_analysis.causal.weights import Weights, inverse_probability_weights
from coweave_analysis.stats.components import ALIASED


@dataclass(frozen=True, eq=False)
class Variable:
    """An end of a chain: 0 and 1 if binary, else at mean 0 and SD 1."""

    values: Floats
    binary: bool
    #: How many of the reported units one unit of `values` is.
    unit: float = 1.0

    @classmethod
    def continuous(cls, values: Floats, *, keep_unit: bool = False) -> "Variable":
        spread = float(values.std(ddof=1))
        return cls((values - values.mean()) / spread, False, spread if keep_unit else 1.0)


@dataclass(frozen=True, eq=False)
class Chain:
    """source -> feature -> target, given confounders (columns by samples, standardised)."""

    source: Variable
    target: Variable
    confounders: Floats
    interaction: bool
    weight_cap: float


class Effects(NamedTuple):
    """Over the resamples in which both ends of the chain vary given the confounders."""

    #: Resamples by features, for the source going from 0 to 1 in its reported unit.
    indirect: Floats
    direct: Floats
    #: Resamples by features: the outcome model was penalised.
    penalised: Bools
    weights: Weights


def chain_effects(
    chain: Chain, features: Floats, counts: Floats, *, penalise: Bools, tolerance: float
) -> Effects:
    """The effects through each feature (features by samples, standardised) in each row of `counts`.

    `penalise` and `tolerance` are passed to the logistic fits of a binary target.
    """
    source, target = chain.source, chain.target
    shares = counts / counts.shape[1]
    whitened = whiten(chain.confounders, shares)
    usable = weighted_variance(residuals_of(source.values, whitened, shares), shares) > ALIASED
    usable &= weighted_variance(residuals_of(target.values, whitened, shares), shares) > ALIASED
    counts, shares, whitened = counts[usable], shares[usable], whitened[usable]
    base = append_column(whitened, source.values)

    weights = inverse_probability_weights(
        source.values, whitened, counts, binary=source.binary, cap=chain.weight_cap, tolerance=tolerance
    )
    weighted = counts * weights.values
    mediator = Projection(base, weighted / weighted.sum(axis=1, keepdims=True))
    # The confounders have mean 0 in each resample, so the intercept is the fit at their mean.
    baseline, slope = moments(mediator.inverse[:, [0, -1]] @ mediator.weighted, features).swapaxes(0, 1)
    slope[np.abs(slope) < ALIASED] = 0  # A feature constant in a resample must not get the sign of noise.

    if target.binary:
        fits = fit_logistic(
            base,
            counts,
            target.values,
            features,
            penalise=penalise,
            interaction=chain.interaction,
            tolerance=tolerance,
        )
        (of_source, of_feature, of_product), penalised = np.moveaxis(fits.effects, 2, 0), fits.penalised
    else:
        of_source, of_feature, of_product = _linear_outcome(chain, base, shares, features)
        penalised = np.zeros(slope.shape, bool)

    change = 1 / source.unit
    indirect = (of_feature + of_product * change) * slope * change
    direct = (of_source + of_product * baseline) * change
    if chain.interaction and target.binary:
        variance = _residual_variance(mediator, base, features)
        direct += of_product * change * variance * (of_feature + of_product * change / 2)
    return Effects(indirect * target.unit, direct * target.unit, penalised, weights)


def _linear_outcome(
    chain: Chain, base: Floats, shares: Floats, features: Floats
) -> tuple[Floats, Floats, Floats]:
    """The coefficients of the source, the feature and their product, by partialling out the base."""
    source, target = chain.source.values, chain.target.values
    model = Projection(base, shares)
    of_base = model.inverse @ (model.weighted @ target[:, None])
    unexplained = shares[:, None, :] * (target - of_base.mT @ base)
    rows = np.concatenate([model.weighted, unexplained], axis=1)
    powers = source ** np.arange(3 if chain.interaction else 1)[:, None]
    squares = moments(shares[:, None, :] * powers, features**2)

    own = moments(rows, features)
    own_fit = model.inverse @ own[:, :-1]
    variance = squares[:, 0] - inner(own[:, :-1], own_fit)
    of_feature = quotient(own[:, -1], variance)
    of_product = np.zeros_like(of_feature)
    of_source = of_base[:, -1]
    if chain.interaction:
        product = moments(rows * source, features)
        product_fit = model.inverse @ product[:, :-1]
        covariance = squares[:, 1] - inner(own[:, :-1], product_fit)
        overlap = quotient(covariance, variance)
        remaining = squares[:, 2] - inner(product[:, :-1], product_fit) - overlap * covariance
        of_product = quotient(product[:, -1] - overlap * own[:, -1], remaining)
        of_feature -= overlap * of_product
        of_source = of_source - product_fit[:, -1] * of_product
    return of_source - own_fit[:, -1] * of_feature, of_feature, of_product


def _residual_variance(model: Projection, base: Floats, features: Floats) -> Floats:
    """The mediator model's, with its weights scaled to a mean of 1."""
    own = moments(model.weighted, features)
    mean_square = moments(model.shares[:, None, :], features**2)[:, 0] - inner(own, model.inverse @ own)
    n_samples = base.shape[2]
    return mean_square * n_samples / (n_samples - base.any(axis=2).sum(axis=1, keepdims=True))
