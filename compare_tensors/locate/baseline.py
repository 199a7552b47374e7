"""--baseline: a trusted run at the candidate's precision, paired with the reference as the candidate is."""

import os
from dataclasses import replace
from functools import cached_property

from compare_tensors import readers
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.files import is_path
from compare_tensors.core.tensor import Pair, Tensor, TensorSet
from compare_tensors.core.wording import bracketed, printable
from compare_tensors.locate.single import prepared
from compare_tensors.match.names import Names, pair_names
from compare_tensors.options import Options
from compare_tensors.readers.memory import as_side


class Baseline:
    def __init__(self, options: Options, reference: TensorSet | None = None) -> None:
        given = options.baseline
        self.options, self.reference = options, reference
        self.label = os.fspath(given) if is_path(given) else "the baseline"
        self.side = readers.open_side(given) if is_path(given) else as_side(given)
        if reference is not None and not isinstance(self.side, TensorSet):
            raise UsageError(f"{self.label}: the --baseline of two sets is a set, with a trusted run of each tensor")

    @cached_property
    def _partners(self) -> dict[str, str]:
        if self.reference is None or not isinstance(self.side, TensorSet):
            return {}
        return pair_names(self.reference, self.side, self.reference.aliases, self.side.aliases)

    def _tensor(self, names: Names) -> Tensor | None:
        if isinstance(self.side, Tensor):
            return self.side
        only = list(self.side) if self.reference is None and len(self.side) == 1 else []
        for name in (self._partners.get(names[0]), *names, *only):
            if name is not None and name in self.side:
                return self.side[name]
        if self.reference is None:
            raise ReadError(f"{self.label}: it has no {printable(names[0])}; give a --baseline that holds it")
        return None

    def pair(self, names: Names, reference: Tensor, candidate: Tensor) -> Pair | None:
        """The baseline may have the layout of either side. None for a member of a set that it lacks."""
        trusted, options = self._tensor(names), self.options
        if trusted is None:
            return None
        if trusted.origin.raw:
            trusted = readers.reconcile(readers.reconcile(reference, candidate)[1], trusted)[1]
        if trusted.shape == reference.shape:
            options = replace(options, transpose=None)
        pair = prepared(reference, trusted, options)
        if pair.reference.shape != pair.candidate.shape:
            raise ReadError(
                f"{self.label}: its shape is {bracketed(pair.candidate.shape)}, not the reference's "
                f"{bracketed(pair.reference.shape)}; give a run on the same inputs as --baseline"
            )
        return pair
