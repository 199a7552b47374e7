"""Which tensor of one model stands for which of another, as far as their graphs tell. Values have the last word.

Three witnesses are heard: the names, a pass back from the outputs, and a pass forward from the inputs. A pair is sure
where both passes agree, and otherwise a guess. Throughout, `a` is the view of our model and `b` that of the other.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from compare_tensors.backends.ort.executor import Executor, is_array
from compare_tensors.backends.ort.runtime import RunError
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import miss

COMMUTATIVE = ("Add", "Mul", "Max", "Min", "Sum", "Mean", "And", "Or", "Xor", "Equal")
MOST_SIBLINGS = 32  # readers of the same tensors that are told apart by more than their order
QUANTIZER_SUFFIXES = ("_quantized", "_QuantizeLinear_Input")


class _View:
    """A graph without its weights, and without the casts and quantisers that only one of the models has."""

    def __init__(self, executor: Executor, transparent: frozenset[str]) -> None:
        self.executor, self.network = executor, executor.network
        network = self.network
        self.roots: dict[str, str] = {}
        self.hidden: set[Node] = set()
        self.nodes: list[Node] = []
        for node in network.nodes:
            if node.op_type in transparent and network.data(node) == list(node.reads[:1]) != []:
                self.roots[node.outputs[0]] = self.root(node.reads[0])
                self.hidden.add(node)
            elif not network.is_fixed(node):
                self.nodes.append(node)
        self.inputs = {node: [self.root(name) for name in network.data(node)] for node in self.nodes}
        self.producer = {name: node for node in self.nodes for name in node.outputs}
        self.uses: dict[str, list[str]] = defaultdict(list)  # the operators that read each tensor
        self.futures: dict[str, list[int]] = defaultdict(list)  # hashes of all that follows it
        for name in network.outputs:
            self.uses[self.root(name)].append("")
        for node in reversed(self.nodes):
            future = self.future(node)
            for position, name in enumerate(self.inputs[node]):
                if node.op_type not in ("Shape", "Size"):
                    self.uses[name].append(_kind(node))
                self.futures[name].append(hash((future, 0 if node.op_type in COMMUTATIVE else position)))
        self.head = cache(self._head)

    def root(self, name: str) -> str:
        return self.roots.get(name, name)

    def end(self, name: str) -> str:
        """The tensor as its readers get it, after any hidden nodes."""
        consumers = self.network.consumers
        while name not in self.network.outputs and consumers[name] and self.hidden.issuperset(consumers[name]):
            name = consumers[name][0].outputs[0]
        return name

    def has_weights(self, node: Node) -> bool:
        weights = self.network.weights
        return any(name in self.network.fixed and (name not in weights or weights[name].dims) for name in node.reads)

    def future(self, node: Node) -> int:
        return hash((_kind(node), *(tuple(sorted(self.futures[name])) for name in node.outputs)))

    def _head(self, node: Node) -> np.ndarray | None:
        """The start of each of its weights."""
        with suppress(RunError):
            weights = [self.executor.constant(name) for name in node.reads if name in self.network.fixed]
            starts = [weight.flat[:64].astype(np.float64) for weight in weights if is_array(weight)]
            return np.concatenate(starts) if starts else None
        return None


def align(
    ours: Executor, theirs: Executor, ends: Mapping[str, str], seeds: Mapping[str, str] | None = None
) -> tuple[dict[str, str], set[str]]:
    """Pairs of names, and those of them that are only guesses. `ends` pairs the inputs and outputs."""
    counts = [Counter(node.op_type for node in side.network.nodes) for side in (ours, theirs)]
    transparent = frozenset(op_type for op_type in operators.TRANSPARENT if counts[0][op_type] != counts[1][op_type])
    a, b = _View(ours, transparent), _View(theirs, transparent)
    known = {a.root(name): b.root(key) for name, key in {**(seeds or {}), **ends}.items()}
    named = _by_name(a, b)
    backward = _backward(a, b, known, named)
    chosen = {name: key for name, key in known.items() if name in a.network.inputs}
    sure: set[str] = set()
    readers: dict[tuple[str, ...], list[Node]] = defaultdict(list)
    for node in b.nodes:
        readers[tuple(sorted(b.inputs[node]))].append(node)
    siblings: dict[tuple[str, ...], list[Node]] = defaultdict(list)
    for node in a.nodes:
        siblings[tuple(sorted(a.inputs[node]))].append(node)
    twins: dict[Node, Node] = {}
    weak: set[str] = set()  # good enough to go on from, but not to blame a node by
    for node in a.nodes:
        group = siblings.pop(tuple(sorted(a.inputs[node])), None)
        if group and all(name in chosen for name in a.inputs[node]):
            twins |= _assigned(a, b, group, readers[tuple(sorted(chosen[name] for name in a.inputs[node]))], backward)
        ahead = dict(zip(node.proto.output, twins[node].proto.output, strict=False)) if node in twins else {}
        for name in node.outputs:
            forward, behind = ahead.get(name) or None, backward.get(name) or named.get(name)
            is_used_alike = forward is not None and sorted(a.uses[name]) == sorted(b.uses[forward])
            is_used_alike = is_used_alike and (_kind(node) == _kind(twins[node]) or forward == behind)
            if key := known.get(name) or (forward if is_used_alike else behind or forward):
                chosen[name] = key
            # Exporters and optimisers arrange reshapes freely, so one that merely looks the same may not be.
            is_loose = node.op_type in operators.MOVERS and sorted(a.futures[name]) != sorted(b.futures[key or ""])
            if key and key == forward == behind and (is_used_alike or name in backward) and not is_loose:
                sure.add(name)
            elif key and ((not is_used_alike and not behind) or name in a.network.measures):
                weak.add(name)
    roots = [name for name in chosen if name not in weak and name not in a.network.inputs]
    # Where several would pair with one tensor, a fused node made it, and it is the last of them.
    holders = {chosen[name]: name for name in sorted(roots, key=known.__contains__)}
    roots = [name for name in roots if holders[chosen[name]] == name or name in known]
    pairs = {a.end(name): b.end(chosen[name]) for name in roots}
    return pairs | dict(ends), {a.end(name) for name in roots if name not in sure or name in known} - ends.keys()


def _kind(node: Node) -> str:
    return "Gemm" if node.op_type == "QGemm" else node.op_type.removeprefix("QLinear")


def _by_name(a: _View, b: _View) -> dict[str, str]:
    """Equal names can be different tensors, so the name counts only with the same maker or the same readers."""
    keys = {key: key for key in b.network.producer}
    for suffix in QUANTIZER_SUFFIXES:
        keys = {key.removesuffix(suffix): key for key in b.network.producer if key.endswith(suffix)} | keys
    shared = [name for name in a.network.producer if name in keys]
    alike = sum(_maker(a, a.root(name)) == _maker(b, b.root(keys[name])) for name in shared)
    is_one_export = alike >= 0.6 * len(shared) and 2 * len(shared) >= min(len(a.nodes), len(b.nodes))
    named = {}
    for name in (name for name in shared if is_one_export or not _is_serial(name)):
        ours, theirs = a.root(name), b.root(keys[name])
        if ours in a.producer and theirs in b.producer:
            same_maker = _kind(a.producer[ours]) == _kind(b.producer[theirs])
            same_readers = sorted(a.uses[ours]) == sorted(b.uses[theirs])
            if not a.has_weights(a.producer[ours]):  # another operator, or none, in the same place
                sources, maker = a.inputs[a.producer[ours]], b.producer[theirs]
                is_absorbed = theirs != b.end(theirs) and _maker(a, sources[0] if sources else "") == _kind(maker)
                same_readers = same_readers or sources == b.inputs[maker] or is_absorbed
            if (
                same_readers
                or (same_maker and len(a.uses[ours]) == len(b.uses[theirs]) and name != keys[name])
                or (not _is_serial(name) and (same_maker or _folds(a, b, ours, theirs)))
            ):
                named[ours] = theirs
    return named


def _is_serial(name: str) -> bool:
    """val_12, add_3, 451: names that an exporter hands out by counting."""
    return name[-1:].isdigit() and "/" not in name


def _folds(a: _View, b: _View, ours: str, theirs: str) -> bool:
    """A fused node takes the name of the last output that it replaces, and the nodes before that are gone."""
    return not all(
        name in b.network.producer or name in b.network.inputs for name in a.inputs[a.producer[ours]]
    ) or any(operators.is_quantized(node.op_type) for node in b.network.upstream([theirs], a.producer.__contains__)[0])


def _backward(a: _View, b: _View, known: Mapping[str, str], named: Mapping[str, str]) -> dict[str, str]:
    """The inputs of two nodes that are alike, and whose outputs are a pair, play the same part."""
    found = dict(known)
    for node in reversed(a.nodes):
        key = next((found.get(name) or named[name] for name in node.outputs if name in found or name in named), None)
        twin = b.producer.get(key or "")
        if twin is None or len(a.inputs[node]) != len(b.inputs[twin]):
            continue
        ours, theirs = a.inputs[node], b.inputs[twin]
        makers = [[_maker(view, name) for name in names] for view, names in ((a, ours), (b, theirs))]
        if _kind(node) != _kind(twin) and (makers[0] != makers[1] or a.has_weights(node) or b.has_weights(twin)):
            continue
        if node.op_type in COMMUTATIVE and makers[0] != makers[1] and makers[0] == makers[1][::-1]:
            theirs = theirs[::-1]
        for name, other in zip(ours, theirs, strict=True):
            found.setdefault(name, other)
    return found


def _maker(view: _View, name: str) -> str:
    return _kind(view.producer[name]) if name in view.producer else ""


def _assigned(
    a: _View, b: _View, ours: Sequence[Node], theirs: Sequence[Node], backward: Mapping[str, str]
) -> dict[Node, Node]:
    """Pairs nodes that read the same tensors, such as the three projections of an attention layer."""
    twins: dict[Node, Node] = {}
    for kind in dict.fromkeys(map(_kind, ours)):
        left, right = ([node for node in side if _kind(node) == kind] for side in (ours, theirs))
        if len(left) == len(right) == 1 or max(len(left), len(right)) > MOST_SIBLINGS:
            by_name = {node.name: node for node in right}
            is_named = all(node.name in by_name for node in left)
            twins |= {node: by_name[node.name] for node in left} if is_named else dict(zip(left, right, strict=False))
            continue
        taken: set[Node] = set()
        for node, twin in sorted(
            ((x, y) for x in left for y in right), key=lambda pair: -_likeness(a, b, backward, *pair)
        ):
            if node not in twins and twin not in taken:
                twins[node] = twin
                taken.add(twin)
    left, right = [node for node in ours if node not in twins], list(set(theirs) - set(twins.values()))
    if len(left) == len(right) == 1 and sorted(a.uses[left[0].outputs[0]]) == sorted(b.uses[right[0].outputs[0]]):
        twins[left[0]] = right[0]  # a sibling operator in the same place
    return twins


def _likeness(a: _View, b: _View, backward: Mapping[str, str], node: Node, twin: Node) -> float:
    """Equal weights count most, then what follows the nodes, then their names."""
    heads = a.head(node), b.head(twin)
    error = np.inf if heads[0] is None or heads[1] is None else miss(heads[0], heads[1]).l2
    return (
        (2.2 - error if error < 0.1 else 0)
        + 2 * (a.future(node) == b.future(twin))
        + (node.name == twin.name)
        + 0.1 * (backward.get(node.outputs[0]) == twin.outputs[0])
        + 0.5 * (a.network.attributes(node.proto) == b.network.attributes(twin.proto))
        + 0.25 * (sorted(a.uses[node.outputs[0]]) == sorted(b.uses[twin.outputs[0]]))
    )
