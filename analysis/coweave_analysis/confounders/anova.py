"""Type-III ANOVA of every feature in one additive model, as car's `Anova(type = 3)`."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.blocks import blocks
from coweave_analysis.progress import Advance
from coweave_analysis.stats.moderated import fit_features
from coweave_analysis.stats.permuted import model_basis, own_part, permutation_p, residuals, shuffled_parts
from coweave_analysis.threads import in_threads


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
    #: For the mean of `f`.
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
        tests[name] = TermTest(
            df=own.shape[1],
            aliased_with=aliased,
            mean_square=squares / df,
            f=f,
            p=special.fdtrc(df, full.df, f),
            variance_share=squares / total.rss,
            permutation_p=_permuted_mean_f(values, tested, own, others, permutations, rng),
        )
        advance(len(tests) / len(terms))
    return tests


def _permuted_mean_f(
    values: Floats, tested: Bools, own: Floats, others: Floats, draws: int, rng: np.random.Generator
) -> float:
    if not tested.any() or not own.size:
        return np.nan
    directions = shuffled_parts(own, others, draws, rng).transpose(2, 0, 1).reshape(-1, len(own))
    directions = directions.astype(np.float32)
    features = np.flatnonzero(tested)

    def summed_f(block: slice) -> Floats:
        """Up to a constant, per draw."""
        left = residuals(values[:, features[block]], others)
        left /= np.maximum(np.linalg.norm(left, axis=0), np.finfo(float).tiny)
        cosines = (directions @ left.astype(np.float32)).reshape(own.shape[1], draws + 1, -1)
        share = np.einsum("cdf,cdf->df", cosines, cosines)
        share /= np.maximum(1 - share, 1e-6)
        return share.sum(axis=1).astype(np.float64)

    sums = np.sum(
        in_threads(summed_f, blocks(len(features), len(directions), max(2**18, 64 * len(directions)))), axis=0
    )
    return float(permutation_p(sums[:1], sums[1:])[0])


def association(first: Floats, second: Floats) -> tuple[float, float]:
    """How closely two terms go together, from 0 to 1, and its large-sample p-value.

    This is |r| for two single columns, the correlation ratio for a number and a category, and Cramér's V
    for two categories.
    """
    cosines = model_basis(first)[:, 1:].T @ model_basis(second)[:, 1:]
    trace = float(np.sum(cosines**2))
    return (trace / min(cosines.shape)) ** 0.5, special.chdtrc(cosines.size, (len(first) - 1) * trace)
