"""The colour names by which the field knows modules: X11's, in WGCNA's order."""

from importlib.resources import files

COLORS = files(__package__).joinpath("colors.txt").read_text("ascii").split()


def color_name(module: int) -> str:
    """`grey` for 0. Past the end of the list, the names repeat as `turquoise.1` and so on."""
    if module == 0:
        return "grey"
    round_, position = divmod(module - 1, len(COLORS))
    return f"{COLORS[position]}.{round_}" if round_ else COLORS[position]
