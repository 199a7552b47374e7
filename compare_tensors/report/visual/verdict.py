"""The terminal's first line, taken apart so that its verdict can be set in colour."""

from compare_tensors.report.text import lines
from compare_tensors.results import Comparison


def verdict_and_headline(comparison: Comparison) -> tuple[str, str]:
    """The verdict is empty for a job that judges nothing."""
    first, word = lines(comparison)[0], comparison.verdict.upper()
    return (word, first.removeprefix(f"{word}: ")) if first.startswith(f"{word}: ") else ("", first)
