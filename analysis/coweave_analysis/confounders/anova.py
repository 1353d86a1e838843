"""Type-III ANOVA of every feature in one additive model, as car's `Anova(type = 3)`."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.blocks import blocks
from coweave_analysis.progress import Advance
from coweave_analysis.stats.moderated import fit_features
from coweave_analysis.stats.permuted import model_basis, own_part, permutation_p, residuals


@dataclass(frozen=True, eq=False)
class TermTest:
    """One variable, given all the others. Arrays have a value per feature, NaN where it cannot be tested."""

    #: The degrees of freedom that the others leave it.
    df: int
    #: The variables that take some of its degrees of freedom.
    aliased_with: list[str]
    mean_square: Floats
    f: Floats
    p: Floats
    #: Its sum of squares over the feature's total.
    variance_share: Floats
    #: For all features together. NaN if the term only singles out samples, which is what noise does too.
    permutation_p: float


def type_three(
    values: Floats,
    terms: dict[str, Floats],
    *,
    permutations: int,
    rng: np.random.Generator,
    advance: Advance = lambda share: None,
) -> dict[str, TermTest]:
    """Test each term by what the model loses without it.

    `values` is samples by features; a feature with gaps is fitted on its observed samples. Each term is
    samples by columns, with no intercept, and terms may be aliased.
    """

    def basis_without(*names: str) -> Floats:
        columns = [term for name, term in terms.items() if name not in names]
        return model_basis(np.hstack([np.empty((len(values), 0)), *columns]))

    full, total = fit_features(values, basis_without(), [0]), fit_features(values, basis_without(*terms), [0])
    tests = {}
    for name, term in terms.items():
        others = basis_without(name)
        own = own_part(term, others)
        reduced = fit_features(values, others, [0])
        df = reduced.df - full.df
        tested = (df > 0) & (full.df > 0) & (full.rss > 0)
        squares = np.where(tested, np.maximum(reduced.rss - full.rss, 0), np.nan)
        f = squares / df / (full.rss / np.maximum(full.df, 1))
        aliased = []
        if own.shape[1] < term.shape[1]:
            freed = [
                other
                for other in terms
                if other != name and own_part(term, basis_without(name, other)).shape[1] > own.shape[1]
            ]
            # If several others each determine it, leaving out any one frees nothing.
            overlapping = (
                other
                for other in terms
                if other != name and own_part(term, model_basis(terms[other])).shape[1] < term.shape[1]
            )
            aliased = list(dict.fromkeys([*freed, *overlapping]))
        # A term and its copy leave each other nothing, however strong. So it is then judged without them.
        rivals = others if own.size else basis_without(name, *aliased)
        usable = tested if own.size else (full.df > 0) & (full.rss > 0)
        tests[name] = TermTest(
            df=own.shape[1],
            aliased_with=aliased,
            mean_square=squares / df,
            f=f,
            p=special.fdtrc(df, full.df, f),
            variance_share=squares / total.rss,
            permutation_p=_flipped_p(values, usable, own_part(term, rivals), rivals, permutations, rng),
        )
        advance(len(tests) / len(terms))
    return tests


def _flipped_p(
    values: Floats, tested: Bools, own: Floats, others: Floats, draws: int, rng: np.random.Generator
) -> float:
    """Whether a term explains more of the features than it does with a random sign on each sample.

    The share that it explains is a sum over pairs of samples: how alike the term makes the two, times how
    alike their residuals are. Each sample's product with itself is only its noise. Summed over thousands
    of features, that would make any small and noisy group significant, under shuffles and plain sign flips
    alike. So it is taken out, as in the test of Chen and Qin (2010).
    """
    if not tested.any() or not own.size:
        return np.nan
    features, size = np.flatnonzero(tested), len(own)
    alike: Floats = np.zeros((size, size))
    for block in blocks(len(features), size, max(2**20, size**2)):
        left = residuals(values[:, features[block]], others)
        left /= np.maximum(np.linalg.norm(left, axis=0), np.finfo(float).tiny)
        alike += left @ left.T
    fitted = others @ others.T
    free = np.eye(size) - fitted
    # Fitting the other terms spreads each sample's noise over all pairs, by the squares of `free`.
    mixing = linalg.cho_factor(free**2 + 1e-10 * np.eye(size))

    def as_residuals(products: Floats) -> Floats:
        products = products - others @ (others.T @ products)
        return products - products @ others @ others.T

    def noise(products: Floats) -> Floats:
        return linalg.cho_solve(mixing, np.diag(products))

    alike = as_residuals(alike)  # Gaps can leave some of the fit in.
    # Scaling a feature by its own residuals makes two noisy samples look alike, to first order by this much.
    alike -= as_residuals(2 * fitted * np.outer(noise(alike), noise(alike)) / len(features))
    pairs = np.ones((size, size))
    for products in (alike, own @ own.T):
        pairs *= products - as_residuals(np.diag(noise(products)))
    if np.abs(pairs).max() < 1e-8 * len(features) / size**2:
        return np.nan
    # That fit also shrinks the residuals, which the draws must make up for.
    signs = rng.choice([-1.0, 1.0], (draws, size)) / np.sqrt(np.maximum(np.diag(free), 1e-6))
    null = np.einsum("dn,dn->d", signs @ pairs, signs)
    return float(permutation_p(pairs.sum(), null))


def association(first: Floats, second: Floats) -> tuple[float, float]:
    """How closely two terms go together, from 0 to 1, and its large-sample p-value.

    This is |r| for two single columns, the correlation ratio for a number and a category, and Cramér's V
    for two categories.
    """
    cosines = model_basis(first)[:, 1:].T @ model_basis(second)[:, 1:]
    trace = float(np.sum(cosines**2))
    return (trace / min(cosines.shape)) ** 0.5, special.chdtrc(cosines.size, (len(first) - 1) * trace)
