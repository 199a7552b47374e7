"""The result of `ct.repair`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx

from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import PathLike
from compare_tensors.repairing import request, trial
from compare_tensors.repairing.draft import Draft
from compare_tensors.report import data, repair_text
from compare_tensors.results.repair import Repair


@dataclass(frozen=True, repr=False)
class RepairReport:
    repair: Repair
    draft: Draft
    sources: Sequence[PathLike] = ()  # the files that were read, which no output may replace
    output: PathLike | None = None  # where it was to be written

    @property
    def ok(self) -> bool:
        """Whether the budget is met or, with none, whether no culprit is left."""
        return self.repair.ok

    def __bool__(self) -> bool:
        return self.ok

    @property
    def nodes(self) -> tuple[str, ...]:
        """The reference's nodes that were restored, corrected or rewritten."""
        return self.repair.nodes

    @cached_property
    def model(self) -> onnx.ModelProto:
        """With all its weights. If the repair failed, the nearest that it came."""
        return self.draft.whole()

    def save(self, path: PathLike) -> None:
        """Over 2 GB, or if the candidate has external data, the weights go into PATH.data."""
        if not self.ok:
            raise UsageError(f"{path}: not written, since the repair failed; `.model` is the nearest that it came")
        request.check_output(path, self.sources)
        with trial.staged(path) as staging:
            staging.write(self.draft)
            staging.publish()

    def text(self, everything: bool = False) -> str:
        return "\n".join(repair_text.lines(self.repair, self.output, everything))

    def __repr__(self) -> str:
        return self.text()

    def to_dict(self) -> dict[str, Any]:
        written = str(self.output) if self.ok and self.output is not None else None
        head = {"schema": data.SCHEMA, "verdict": "match" if self.ok else "differ", "written": written}
        return data.plain(head | {"nodes": self.nodes} | vars(self.repair))
