"""How the network's inner loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise, but NaN keeps its meaning.
_FLAGS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
}


def kernel(signature: str, *, allocates: bool = True) -> Callable[[Function], Function]:
    """Compile at import, or load from the cache, for both precisions.

    In the signature, `real` stands for either float type and `bits` for the integer of its width.
    A kernel that allocates no array need not count references, which in a loop over pairs of features would
    cost more than the arithmetic. Its helpers inherit that.
    """
    flags: dict[str, Any] = _FLAGS | {"_nrt": allocates}
    forms = (signature.replace("real", f"f{width}").replace("bits", f"i{width}") for width in (4, 8))
    return cast(Callable[[Function], Function], njit(list(dict.fromkeys(forms)), **flags))


def helper(function: Function) -> Function:
    """For a function that only kernels call. It must be in their file, which is what the cache watches."""
    return njit(**_FLAGS)(function)
