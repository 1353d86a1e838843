"""Working through a large matrix a piece at a time."""


def blocks(length: int, width: int, cells: int = 2**17) -> list[slice]:
    """Slices that cover `length` items of `width` numbers each. By default a slice stays in the cache."""
    step = max(1, cells // max(1, width))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
