"""Sizes that the memory estimate and the computation must agree on."""

from coweave_analysis.threads import thread_count

#: The bootstrap keeps the draws of this many features at a time. Each block is one shardable piece.
FEATURES_PER_BLOCK = 256
#: One thread works on a stack of resamples whose arrays each hold about this many numbers.
STACK_CELLS = 2**18


def bootstrap_bytes(resamples: int, n_samples: int, n_columns: int) -> int:
    """The resamples, copies of a block's draws, and each thread's stack, for a design of this shape."""
    stack = max(STACK_CELLS, n_columns * (n_samples + FEATURES_PER_BLOCK))
    return 8 * (resamples * (n_samples + 7 * FEATURES_PER_BLOCK) + 16 * stack * thread_count())
