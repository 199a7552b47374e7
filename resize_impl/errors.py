"""The one exception of this package, and the wording of a misspelt name."""

from collections.abc import Iterable


class ResizeError(ValueError):
    """A request that cannot be carried out. The message names the offending value and the way out."""

    def __init__(self, problem: str, way_out: str = "") -> None:
        """Either a whole message, or two clauses for a caller that wants the first alone."""
        super().__init__(f"{problem}; {way_out}." if way_out else problem)
        self.problem = problem


def unknown(what: str, given: object, known: Iterable[object]) -> ResizeError:
    """The refusal of a name that is not among `known`, with the nearest spelling if there is one."""
    import difflib

    names = {str(name).lower(): name for name in known}
    nearest = difflib.get_close_matches(str(given).lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    return ResizeError(f"Unknown {what} {given!r}.{hint} Choose from {', '.join(map(repr, names.values()))}.")
