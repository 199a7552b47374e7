"""Write docs/resize-conventions.md from the framework rows: python scripts/resize_conventions.py"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import resize_impl as ri
from compare_tensors.resizing import catalogue
from resize_impl.coordinates import COORDINATE_MODES
from resize_impl.frameworks.framework import Framework
from resize_impl.kernels import BY_CELLS

PAGE = Path(__file__).parents[1] / "docs" / "resize-conventions.md"
INTRODUCTION = """\
# Resize conventions

What each framework's resize does to a float32 image. `scripts/resize_conventions.py` writes this page from the rows
that `resize_impl` runs. Two rows that read alike can still part on ties and lengths: `resize-check translate` says
whether they do at your shape.

## Coordinates

Output `i` of `m` samples an input of length `n` at this coordinate. The scale is `m / n` unless the call states one.
"""
TERMS = """\
| Term | Meaning |
|---|---|
| clamp | The edge pixel repeats |
| renormalise | Taps outside the input are dropped, and the rest are scaled to sum to 1 |
| antialiased | The kernel widens by `1 / scale` when shrinking |
| area | Each pixel counts by its overlap with the output's cell; OpenCV blends two pixels instead when it enlarges |
| adaptive | The plain mean of every pixel that touches the cell |
| box | The plain mean of the pixels whose centres lie in the cell |
| fused | A float32 coordinate, rounded once after the multiplication and the subtraction |
| running_sum | A float64 coordinate, reached by adding the step once per pixel |
"""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def conventions(row: Framework) -> Iterator[tuple[str, ...]]:
    for entry in catalogue.entries():
        if entry.framework == row.name:
            convention = entry.convention
            by_cell = convention.kernel in BY_CELLS
            yield (
                f"`{entry.spelled}`" if entry.settings else entry.spelled,
                catalogue.described(convention),
                "" if by_cell else f"{convention.coordinates}{', stepping by `(n - 1) / (m - 1)`' * entry.corner_step}",
                "" if by_cell or convention.kernel == "nearest" else convention.border,
                "" if by_cell else convention.arithmetic,
            )


def arguments(row: Framework) -> Iterator[tuple[str, ...]]:
    for argument in row.arguments:
        choices = ", ".join(f"`{choice or repr(choice)}`" for choice in argument.choices)
        default = "required" if argument.required else "" if argument.default is None else f"`{argument.default}`"
        yield f"`{argument.name}`", argument.help, choices, default


def section(row: Framework) -> Iterator[str]:
    yield f"## {row.name}\n"
    yield f"{row.title}, as of {row.version}. Layout: {row.layout}.\n"
    yield table(("Argument", "Meaning", "Choices", "Default"), arguments(row))
    rows = list(conventions(row))
    if any(argument.name == "coordinate_transformation_mode" for argument in row.arguments):
        yield "Its arguments state the convention.\n"
    else:
        yield table(("Call", "Kernel", "Coordinates", "Border", "Arithmetic"), rows)


def page() -> str:
    modes = table(("Mode", "Coordinate"), ((name, f"`{mode.formula}`") for name, mode in COORDINATE_MODES.items()))
    return "\n".join([INTRODUCTION, modes, TERMS, *(part for row in ri.FRAMEWORKS.values() for part in section(row))])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
