"""Where in the user's code something came from, by the notes that torch.export leaves in its files."""

import re
from collections.abc import Iterable

import onnx

from compare_tensors.backends.pytorch.trace import Value
from compare_tensors.core.wording import listed
from compare_tensors.results.graph import SourceLine

_FRAME = re.compile(r'^\s*File "(.*)", line (\d{1,9})', re.MULTILINE)
_IN_TORCH = re.compile(r"-packages[/\\]torch[/\\]")


def from_stack_trace(module: str, stack_trace: str, call: str = "") -> SourceLine:
    """The innermost line that is not torch's own; none in a network made of torch's modules alone."""
    frames = reversed(_FRAME.findall(stack_trace))
    file, line = next((frame for frame in frames if not _IN_TORCH.search(frame[0])), ("", 0))
    return SourceLine(module, file, int(line) or None, call)


def from_node(node: onnx.NodeProto) -> SourceLine | None:
    """None for a node from the older exporter, or one that an optimiser made."""
    notes = {entry.key: entry.value for entry in node.metadata_props}
    if "namespace" not in notes:
        return None
    *scopes, own = notes["namespace"].split("/")  # ": Net/head: Head/head.up: Upsample/node: aten.operator"
    module = scopes[-1].partition(":")[0] if scopes else ""
    return from_stack_trace(module, notes.get("pkg.torch.onnx.stack_trace", ""), own.partition(": ")[2])


def of_work(values: Iterable[Value]) -> list[SourceLine]:
    """The calls that made them, each once, less those that only take a view."""
    return list(dict.fromkeys(each.call.source for each in values if each.call and not each.call.operator.is_view))


def listing(sources: Iterable[SourceLine]) -> str:
    return listed([spelled(source) for source in sources], width=4096)  # a path must stay whole


def spelled(source: SourceLine) -> str:
    """F.relu at net.py:12"""
    place = f" at {source.file}:{source.line}" if source.file else f" in {source.module}" * bool(source.module)
    return source.call.partition("(")[0] + place
