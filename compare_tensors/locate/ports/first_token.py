"""A tokenizer that adds no BOS token, or one more, leaves every tensor another length, and nothing pairs."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from compare_tensors.backends.pytorch.examples import Example
from compare_tensors.backends.pytorch.nesting import tensors
from compare_tensors.backends.pytorch.runnable import Runnable
from compare_tensors.core.errors import UsageError
from compare_tensors.locate.ports.other import Other
from compare_tensors.results import Comparison
from compare_tensors.results.graph import GraphResult
from compare_tensors.results.ports import PortCulprit, Slip, Slipped

EARLY = 3  # of the other side's longer tensors, how many may be its embeddings


def followed(follow: Callable[[Example], Comparison], side: Runnable, example: Example, other: Other) -> Comparison:
    """With the first token taken from `side` or given to it, if that is what the other side did."""
    given = list(tensors((example.args, example.kwargs)).values())
    ids = next((each for each in given if each.ndim and not each.is_floating_point()), None)
    if ids is None or (length := ids.shape[-1]) <= 2:
        return follow(example)
    alongside = [each for each in given if each.shape[-1:] == (length,)]

    def tried(found: str, change: Callable[[torch.Tensor], torch.Tensor]) -> Comparison | None:
        try:
            comparison = follow(example.copied({id(each): change(each) for each in alongside}))
        except UsageError:  # it takes no other length
            return None
        graph = comparison.graph
        if not graph or not _starts_alike(graph) or not all(each.stats for each in comparison.tensors):
            return None
        role = "candidate" if side.role == "reference" else "reference"
        slip = Slipped(slip=Slip.FIRST_TOKEN, found=found, role=role)
        culprit = PortCulprit(nodes=("input",), op_type="Input", findings=(slip,))
        return replace(comparison, graph=replace(graph, culprits=(culprit, *graph.culprits)))

    def with_token(token: torch.Tensor) -> Comparison | None:
        return tried("extra", lambda each: torch.cat([token if each is ids else each[..., :1], each], -1))

    shorter, whole, longer = (
        sum(count in entry.shape[:-1] for entry in other.index.entries) for count in (length - 1, length, length + 1)
    )
    if shorter > whole and (found := tried("missing", lambda each: each[..., 1:])):
        return found
    token = _first_token(side, other, length + 1) if longer > whole else None
    if token is not None and (found := with_token(torch.full_like(ids[..., :1], token))):
        return found
    plain = follow(example)
    is_other_shape = not all(each.stats for each in plain.tensors)  # `side` may drop the first token itself
    return (with_token(ids[..., :1]) if is_other_shape and whole > longer else None) or plain


def _starts_alike(graph: GraphResult) -> bool:
    """Later tensors pair whatever the tokens were, since each span runs on the other side's inputs."""
    if not graph.steps or not graph.steps[0].culprit:
        return bool(graph.steps)
    return any(isinstance(each, Slipped) for culprit in graph.culprits[:1] for each in culprit.findings)


def _first_token(side: Runnable, other: Other, length: int) -> int | None:
    """The row of the largest table of embeddings that is most like the start of the other side's first tensors."""
    tables = [each.weight.detach() for each in side.module.modules() if isinstance(each, nn.Embedding)]
    if (table := max(tables, key=len, default=None)) is None:
        return None
    entries = [each for each in other.index.entries if length in each.shape[:-1] and each.shape[-1] == table.shape[1]]
    rows = [torch.tensor(entry.read().reshape(-1, table.shape[1])[0]).to(table) for entry in entries[:EARLY]]
    likest = [torch.cosine_similarity(table, row).max(0) for row in rows]
    return int(max(likest, key=lambda each: float(each.values)).indices) if likest else None
