"""Moderated t and F tests (Smyth 2004): limma's `lmFit` followed by `eBayes`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import interpolate, optimize, special

from coweave_analysis.arrays import Floats
from coweave_analysis.stats.fdr import benjamini_hochberg

#: Features are fitted in blocks of about this many numbers, which stay in the cache.
_BLOCK_VALUES = 2**17
#: A direction of the design counts as unobserved when a feature's samples hold less than this share of it.
_UNOBSERVED = 1e-11


@dataclass(frozen=True, eq=False)
class Prior:
    """The scaled inverse chi-square prior on variances: limma's `df.prior` and `s2.prior`."""

    df: float
    #: One per feature; all equal without a trend.
    variance: Floats


@dataclass(frozen=True, eq=False)
class ModeratedTest:
    """One value per feature, in the input's order, NaN where a coefficient cannot be estimated."""

    #: Features by tested coefficients.
    effects: Floats
    #: The mean over observed samples.
    mean: Floats
    #: t for one coefficient, F for several.
    statistic: Floats
    p: Floats
    #: Benjamini-Hochberg, over the features that have a p-value.
    fdr: Floats
    residual_df: Floats
    prior: Prior

    @property
    def effect(self) -> Floats:
        """The first tested coefficient."""
        return self.effects[:, 0]


@dataclass(frozen=True, eq=False)
class Fits:
    """Least squares per feature. `covariance` is unscaled: features by coefficients by coefficients."""

    effects: Floats
    covariance: Floats
    mean: Floats
    rss: Floats
    df: Floats


def moderated_test(
    values: Floats, design_matrix: Floats, coefficients: int | Sequence[int], *, trend: bool = False
) -> ModeratedTest:
    """Test that the given columns of a design have no effect, for each feature.

    `values` is samples by features, with NaN for gaps; each feature is fitted on its observed samples.
    `design_matrix` is samples by columns, of full rank, with its intercept. One coefficient gives a
    two-sided t test, several a joint F test. With `trend` the prior variance follows the feature's mean,
    as suits log counts.

    Departure from limma: when gaps alias a tested coefficient with another column, limma drops the later
    column and reports what is left, which then means something else. Here the coefficient is missing.
    """
    tested = np.atleast_1d(coefficients)
    fits = fit_features(values, design_matrix, tested.tolist())
    variance = np.divide(fits.rss, fits.df, out=np.zeros_like(fits.rss), where=fits.df > 0)
    prior = fit_prior(variance, fits.df, fits.mean if trend else None)
    df = fits.df + prior.df
    with np.errstate(divide="ignore", invalid="ignore"):
        posterior = prior.variance + (variance - prior.variance) * fits.df / df
        posterior[posterior <= 0] = np.nan
        if len(tested) == 1:
            statistic = fits.effects[:, 0] / np.sqrt(posterior * fits.covariance[:, 0, 0])
            p = 2 * special.stdtr(np.minimum(df, fits.df.sum()), -np.abs(statistic))
        else:
            wald = _quadratic_form(fits.effects, fits.covariance) / posterior
            statistic = wald / len(tested)
            infinite = np.isinf(prior.df)
            p = special.chdtrc(len(tested), wald) if infinite else special.fdtrc(len(tested), df, statistic)
    return ModeratedTest(fits.effects, fits.mean, statistic, p, benjamini_hochberg(p), fits.df, prior)


def fit_prior(variance: Floats, df: Floats, mean: Floats | None = None) -> Prior:
    """Match the moments of the log variances. Features with no residual df take no part."""
    used = df > 0
    if used.sum() < 2:
        return Prior(0.0, np.full(len(df), variance[used].sum()))
    floored = np.maximum(variance[used], 1e-5 * (np.median(variance[used]) or 1.0))
    halves, which = np.unique(df[used] / 2, return_inverse=True)
    logs = np.log(floored) + (np.log(halves) - special.digamma(halves))[which]
    basis = np.ones((len(df), 1)) if mean is None else _trend_basis(mean, mean[used])
    weights, _, rank, _ = np.linalg.lstsq(basis[used], logs)
    expected = basis @ weights
    spread = np.sum((logs - expected[used]) ** 2) / (len(logs) - rank)
    excess = spread - special.polygamma(1, halves)[which].mean()
    if excess <= 0:
        return Prior(np.inf, np.exp(expected) if rank > 1 else np.full(len(df), floored.mean()))
    half = _inverse_trigamma(excess)
    return Prior(2 * half, np.exp(expected + special.digamma(half) - np.log(half)))


def _inverse_trigamma(value: float) -> float:
    # 1/x < trigamma(x) < 1/x + 1/x² brackets the root.
    low, high = 0.5 / value, 2 / value + 2 / np.sqrt(value)
    return optimize.brentq(lambda x: special.polygamma(1, x) - value, low, high, xtol=1e-300, rtol=1e-14)


def _trend_basis(mean: Floats, fitted_means: Floats) -> Floats:
    """A natural cubic spline basis that spans the intercept, with knots at quantiles of `fitted_means`."""
    columns = 1 + sum(len(fitted_means) >= count for count in (3, 6, 30))
    columns = min(columns, len(np.unique(fitted_means)))
    if columns < 2:
        return np.ones((len(mean), 1))
    knots = np.unique(np.quantile(fitted_means, np.linspace(0, 1, columns)))
    spline = interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    inside = np.clip(mean, knots[0], knots[-1])
    return spline(inside) + spline(inside, 1) * (mean - inside)[:, None]


def _quadratic_form(effects: Floats, covariance: Floats) -> Floats:
    form = np.full(len(effects), np.nan)
    known = ~np.isnan(effects).any(axis=1)
    solved = np.linalg.solve(covariance[known], effects[known][:, :, None])[:, :, 0]
    form[known] = np.einsum("fi,fi->f", effects[known], solved)
    return form


def fit_features(values: Floats, design_matrix: Floats, tested: list[int]) -> Fits:
    """Least squares per feature, in an orthonormal basis where normal equations lose no precision."""
    n_samples, n_features = values.shape
    basis, triangle = np.linalg.qr(design_matrix)
    rank = basis.shape[1]
    contrasts = np.linalg.inv(triangle)[tested]
    fits = Fits(
        effects=np.empty((n_features, len(tested))),
        covariance=np.tile(contrasts @ contrasts.T, (n_features, 1, 1)),
        mean=np.empty(n_features),
        rss=np.empty(n_features),
        df=np.full(n_features, float(n_samples - rank)),
    )
    projection = np.column_stack([basis, np.full(n_samples, 1 / n_samples)])
    step = max(64, _BLOCK_VALUES // max(n_samples, rank * rank))
    for start in range(0, n_features, step):
        block = slice(start, start + step)
        rows = values[:, block].T
        projected = rows @ projection
        coordinates, fits.mean[block] = projected[:, :-1], projected[:, -1]
        fits.effects[block] = coordinates @ contrasts.T
        residuals = coordinates @ basis.T
        residuals -= rows
        fits.rss[block] = _sum_of_squares(residuals, coordinates)
        if (gapped := start + np.flatnonzero(np.isnan(fits.mean[block]))).size:
            own = _fit_with_gaps(rows[gapped - start], basis, contrasts)
            for name, array in vars(own).items():
                getattr(fits, name)[gapped] = array
    return fits


def _fit_with_gaps(rows: Floats, basis: Floats, contrasts: Floats) -> Fits:
    """Features in rows, each with its own Gram matrix, all solved at once."""
    observed = ~np.isnan(rows)
    rows = np.where(observed, rows, 0.0)
    counts = observed.sum(axis=1)
    mask = observed.astype(np.float64)
    gram = np.stack([mask @ (basis * column[:, None]) for column in basis.T], axis=1)
    eigenvalues, vectors = np.linalg.eigh(gram)
    seen = eigenvalues > _UNOBSERVED
    inverse = np.divide(1, eigenvalues, out=np.zeros_like(eigenvalues), where=seen)
    rotated = np.einsum("fi,fij->fj", rows @ basis, vectors)
    coordinates = np.einsum("fij,fj->fi", vectors, rotated * inverse)
    loadings = contrasts @ vectors
    unseen_share = np.sum(loadings**2 * ~seen[:, None, :], axis=2) / np.sum(contrasts**2, axis=1)
    return Fits(
        effects=np.where(unseen_share < _UNOBSERVED, coordinates @ contrasts.T, np.nan),
        covariance=(loadings * inverse[:, None, :]) @ loadings.transpose(0, 2, 1),
        mean=np.divide(rows.sum(axis=1), counts, out=np.full(len(rows), np.nan), where=counts > 0),
        rss=_sum_of_squares(rows - mask * (coordinates @ basis.T), coordinates),
        df=counts - seen.sum(axis=1),
    )


def _sum_of_squares(residuals: Floats, coordinates: Floats) -> Floats:
    """Per row. Rounding error is no variance: as one it would drag the prior towards 1e-30."""
    rss = np.einsum("fn,fn->f", residuals, residuals)
    rss[rss < 1e-26 * np.einsum("fi,fi->f", coordinates, coordinates)] = 0
    return rss
