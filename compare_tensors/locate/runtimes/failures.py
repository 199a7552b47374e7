"""The nodes on which a runtime crashes, hangs or refuses. The rest of the model can still be checked."""

import re
import time
from dataclasses import dataclass

import numpy as np
import onnx

from compare_tensors.backends.runtimes.driver import Hung, RunFailure
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import printable
from compare_tensors.locate.runtimes.pieces import Cutter, computing, named
from compare_tensors.model.network import Node
from compare_tensors.results.runtimes import DoesNotRun

MOST_FAILURES = 8
MOST_CONTEXT = 16  # nodes
HINTS = 2  # nodes that the runtime's message names, which are tried before any halving
# Once a runtime has hung, a part of the model gets this many times as long as the slowest run that ended, or at least:
PATIENCE, LEAST_SECONDS = 20, 5.0
TRIVIAL = '<ir_version: 8, opset_import: ["": 13]> g (float[1,2,4,4] x) => (float[1,2,4,4] y) { y = Relu(x) }'


@dataclass(frozen=True)
class Failure:
    finding: DoesNotRun
    nodes: tuple[Node, ...]


def find_failures(cutter: Cutter, failure: RunFailure) -> list[Failure]:
    """Given that of the untouched model. It leaves the cutter avoiding the nodes that fail, or could not be tried."""
    finder = _FailureFinder(cutter, failure)
    finder.check_runtime()
    found: list[Failure] = []
    while finder.live and finder.fails(finder.prefix(len(finder.live))):
        nodes = finder.narrowed() if len(found) < MOST_FAILURES else None
        if nodes is None:
            finder.avoid(finder.live[finder.passed :])
            break
        signature = cutter.signature(nodes[0]) if len(nodes) == 1 else None
        alike = [node for node in finder.live if node not in nodes and cutter.signature(node) == signature]
        found.append(finder.described(finder.failure, nodes, alike))
        finder.avoid([nodes[-1], *alike])
    return found or [finder.described(failure, [], [])]


class _FailureFinder:
    def __init__(self, cutter: Cutter, failure: RunFailure) -> None:
        self.cutter, self.network, self.failure = cutter, cutter.network, failure  # the last one
        self.live = computing(self.network, self.network.nodes)
        self.passed = 0  # how many of those are known to run
        self.slowest = 0.0
        self.has_hung = isinstance(failure, Hung)
        self.outcomes: dict[tuple[Node, ...], RunFailure | None] = {}
        if self.has_hung:  # too slow to be tried again
            self.outcomes[tuple(self.prefix(len(self.live)))] = failure

    def check_runtime(self) -> None:
        """A command with a typing error fails on anything, which is no node's fault."""
        started, runner = time.monotonic(), self.cutter.runner
        try:
            runner.run(onnx.parser.parse_model(TRIVIAL), {"x": np.ones((1, 2, 4, 4), np.float32)})
        except RunFailure as error:
            others = [[node] for node in (*self.live[:1], *self.live[-1:])]  # it may only lack Relu
            is_telling = len(self.live) > 1 or str(error) == str(self.failure)
            if isinstance(error, Hung) or (is_telling and all(map(self.fails, others))):
                raise UsageError(
                    f"{printable(runner.name)} does not even run a model of one Relu ({printable(str(error))}); "
                    "mend that first"
                ) from None
        self.slowest = time.monotonic() - started

    def prefix(self, count: int) -> list[Node]:
        return self.cutter.before(name for node in self.live[:count] for name in node.outputs)

    def fails(self, nodes: list[Node]) -> bool:
        key = tuple(nodes)
        if key not in self.outcomes:
            self.outcomes[key] = self._outcome(nodes)
        self.failure = self.outcomes[key] or self.failure
        return self.outcomes[key] is not None

    def _outcome(self, nodes: list[Node]) -> RunFailure | None:
        cutter, started = self.cutter, time.monotonic()
        if not (outputs := cutter.sinks(nodes)):
            return None
        is_short = self.has_hung and cutter.runner.seconds is None
        seconds = round(max(LEAST_SECONDS, PATIENCE * self.slowest)) if is_short else None
        try:
            cutter.run(cutter.cut(nodes, outputs), seconds)
        except RunFailure as failure:
            self.has_hung |= isinstance(failure, Hung)
            return failure
        self.slowest = max(self.slowest, time.monotonic() - started)
        return None

    def narrowed(self) -> list[Node] | None:
        """The fewest nodes that fail, given that all the live ones do."""
        words = set(re.findall(r"[\w/.]*\w", str(self.failure))) | set(re.findall(r"\w+", str(self.failure)))
        hinted = [node for node in self.live if node.name in words] + [n for n in self.live if n.op_type in words]
        for node in list({self.cutter.signature(node): node for node in hinted[::-1]}.values())[::-1][:HINTS]:
            if self.fails([node]):
                return [node]
        failing = len(self.live)
        while failing - self.passed > 1:
            middle = (self.passed + failing) // 2
            self.passed, failing = (self.passed, middle) if self.fails(self.prefix(middle)) else (middle, failing)
        nodes = [self.live[failing - 1]]
        earlier = self.cutter.nearest_first(nodes)[:MOST_CONTEXT]
        found = nodes if self.fails(nodes) else self.cutter.with_context(nodes, earlier, self.fails)
        return found if found and self.fails(found) else None

    def avoid(self, nodes: list[Node]) -> None:
        """With the nodes that read a sequence from them, for which there are no values to feed."""
        for node in (pending := list(nodes)):
            self.cutter.avoided.add(node)
            unfed = (name for name in node.outputs if name not in self.cutter.own)
            pending += [reader for name in unfed for reader in self.network.consumers[name] if reader not in pending]
        self.passed -= sum(node in self.cutter.avoided for node in self.live[: self.passed])
        self.live = [node for node in self.live if node not in self.cutter.avoided]

    def described(self, failure: RunFailure, nodes: list[Node], alike: list[Node]) -> Failure:
        names = tuple(node.name for node in alike)
        nodes = sorted({*nodes, *computing(self.network, self.cutter.completed(nodes))})
        return Failure(
            DoesNotRun(self.cutter.runner.name, failure.kind, str(failure), named(nodes), names), tuple(nodes)
        )
