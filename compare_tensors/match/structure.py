"""Which tensor of one model stands for which of another, as far as their graphs tell. Values can overrule it.

Pairs come from the names, a pass back from the outputs, and a pass forward from the inputs. A pair is sure
where both passes agree, and otherwise a guess. Throughout, `a` is the view of our model and `b` that of the other.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from compare_tensors.backends.onnx_model import OnnxBackend
from compare_tensors.backends.runtime import RunError, is_array
from compare_tensors.model import operators
from compare_tensors.model.network import Node
from compare_tensors.noise.distance import miss
from compare_tensors.noise.likeness import SAME_IN_ANY_PRECISION

COMMUTATIVE = ("Add", "Mul", "Max", "Min", "Sum", "Mean", "And", "Or", "Xor", "Equal")
MOST_SIBLINGS = 32  # readers of the same tensors that are told apart by more than their order
COMPARED_WEIGHTS = 64  # values from the start of each
SAME_MAKERS = 0.6  # the share of equal names with equal operators from which two models are of one export
QUANTIZER_SUFFIXES = ("_quantized", "_QuantizeLinear_Input")


class _View:
    """A graph without its weights, and without the casts and quantisers that only one of the models has."""

    def __init__(self, backend: OnnxBackend, transparent: frozenset[str]) -> None:
        self.backend, self.network = backend, backend.network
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

    def readers(self, name: str) -> list[str]:
        return sorted(self.uses[name])

    def groups(self) -> dict[tuple[str, ...], list[Node]]:
        """The nodes, by the tensors that they read."""
        groups = defaultdict(list)
        for node in self.nodes:
            groups[tuple(sorted(self.inputs[node]))].append(node)
        return groups

    def has_weights(self, node: Node) -> bool:
        weights = self.network.weights
        return any(name in self.network.fixed and (name not in weights or weights[name].dims) for name in node.reads)

    def future(self, node: Node) -> int:
        return hash((_kind(node), *(tuple(sorted(self.futures[name])) for name in node.outputs)))

    def _head(self, node: Node) -> np.ndarray | None:
        """The start of each of its weights."""
        with suppress(RunError):
            weights = [self.backend.constant(name) for name in node.reads if name in self.network.fixed]
            starts = [weight.flat[:COMPARED_WEIGHTS].astype(np.float64) for weight in weights if is_array(weight)]
            return np.concatenate(starts) if starts else None
        return None


def align(
    ours: OnnxBackend, theirs: OnnxBackend, ends: Mapping[str, str], seeds: Mapping[str, str] | None = None
) -> tuple[dict[str, str], set[str]]:
    """Pairs of names, and those of them that are only guesses. `ends` pairs the inputs and outputs."""
    counts = [Counter(node.op_type for node in side.network.nodes) for side in (ours, theirs)]
    transparent = frozenset(op_type for op_type in operators.TRANSPARENT if counts[0][op_type] != counts[1][op_type])
    a, b = _View(ours, transparent), _View(theirs, transparent)
    known = {a.root(name): b.root(key) for name, key in {**(seeds or {}), **ends}.items()}
    chosen, sure, weak = _forward(a, b, known)
    roots = [name for name in chosen if name not in weak and name not in a.network.inputs]
    # Where several would pair with one tensor, a fused node made it, and it is the last of them.
    holders = {chosen[name]: name for name in sorted(roots, key=known.__contains__)}
    roots = [name for name in roots if holders[chosen[name]] == name or name in known]
    pairs = {a.end(name): b.end(chosen[name]) for name in roots}
    return pairs | dict(ends), {a.end(name) for name in roots if name not in sure or name in known} - ends.keys()


def _forward(a: _View, b: _View, known: Mapping[str, str]) -> tuple[dict[str, str], set[str], set[str]]:
    """Pairs; those that are sure; and those that are good enough to go on from, but not to blame a node by."""
    named = _by_name(a, b)
    backward = _backward(a, b, known, named)
    chosen = {name: key for name, key in known.items() if name in a.network.inputs}
    sure, weak = set(), set()
    for node, other in _partners(a, b, chosen, backward):
        ahead = dict(zip(node.proto.output, other.proto.output, strict=False)) if other else {}
        for name in node.outputs:
            forward, behind = ahead.get(name, ""), backward.get(name, named.get(name))
            is_same_step = _kind(node) == _maker(b, forward) or forward == behind
            is_used_alike = forward and is_same_step and a.readers(name) == b.readers(forward)
            if not (key := known.get(name) or (forward if is_used_alike else behind or forward)):
                continue
            chosen[name] = key
            if key == forward == behind and (is_used_alike or name in backward) and not _is_loose(a, b, name, key):
                sure.add(name)
            elif not (is_used_alike or behind) or name in a.network.measures:
                weak.add(name)
    return chosen, sure, weak


def _partners(
    a: _View, b: _View, chosen: Mapping[str, str], backward: Mapping[str, str]
) -> Iterator[tuple[Node, Node | None]]:
    """Each of our nodes, with theirs that reads the same tensors. The caller adds to `chosen` as it goes."""
    ours, theirs, partners = a.groups(), b.groups(), dict[Node, Node]()
    for node in a.nodes:
        group = ours.pop(tuple(sorted(a.inputs[node])), None)
        if group and all(name in chosen for name in a.inputs[node]):
            partners |= _assigned(a, b, group, theirs[tuple(sorted(chosen[name] for name in a.inputs[node]))], backward)
        yield node, partners.get(node)


def _is_loose(a: _View, b: _View, name: str, key: str) -> bool:
    """Exporters and optimisers arrange reshapes freely, so one that merely looks the same may not be."""
    return a.producer[name].op_type in operators.MOVERS and sorted(a.futures[name]) != sorted(b.futures[key])


def _kind(node: Node) -> str:
    return "Gemm" if node.op_type == "QGemm" else node.op_type.removeprefix("QLinear")


def _by_name(a: _View, b: _View) -> dict[str, str]:
    """Equal names can be different tensors, so the name counts only with the same maker or the same readers."""
    keys = {key: key for key in b.network.producer}
    for suffix in QUANTIZER_SUFFIXES:
        keys = {key.removesuffix(suffix): key for key in b.network.producer if key.endswith(suffix)} | keys
    shared = [name for name in a.network.producer if name in keys]
    alike = sum(_maker(a, a.root(name)) == _maker(b, b.root(keys[name])) for name in shared)
    is_one_export = alike >= SAME_MAKERS * len(shared) and 2 * len(shared) >= min(len(a.nodes), len(b.nodes))
    named = {}
    for name in (name for name in shared if is_one_export or not _is_serial(name)):
        ours, theirs = a.root(name), b.root(keys[name])
        if ours in a.producer and theirs in b.producer and _is_same_place(a, b, name, keys[name]):
            named[ours] = theirs
    return named


def _is_same_place(a: _View, b: _View, name: str, key: str) -> bool:
    ours, theirs = a.root(name), b.root(key)
    if a.readers(ours) == b.readers(theirs):
        return True
    if not a.has_weights(a.producer[ours]):  # another operator, or none, in the same place
        sources = a.inputs[a.producer[ours]]
        is_absorbed = theirs != b.end(theirs) and _maker(a, sources[0] if sources else "") == _maker(b, theirs)
        if is_absorbed or sources == b.inputs[b.producer[theirs]]:
            return True
    same_maker = _maker(a, ours) == _maker(b, theirs)
    if same_maker and name != key and len(a.uses[ours]) == len(b.uses[theirs]):
        return True
    return not _is_serial(name) and (same_maker or _folds(a, b, ours, theirs))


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
        partner = b.producer.get(key or "")
        if partner is None or len(a.inputs[node]) != len(b.inputs[partner]):
            continue
        ours, theirs = a.inputs[node], b.inputs[partner]
        makers = [[_maker(view, name) for name in names] for view, names in ((a, ours), (b, theirs))]
        if _kind(node) != _kind(partner) and (makers[0] != makers[1] or a.has_weights(node) or b.has_weights(partner)):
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
    partners: dict[Node, Node] = {}
    for kind in dict.fromkeys(map(_kind, ours)):
        left, right = ([node for node in side if _kind(node) == kind] for side in (ours, theirs))
        if len(left) == len(right) == 1 or max(len(left), len(right)) > MOST_SIBLINGS:
            by_name = {node.name: node for node in right}
            is_named = all(node.name in by_name for node in left)
            partners |= (
                {node: by_name[node.name] for node in left} if is_named else dict(zip(left, right, strict=False))
            )
            continue
        taken: set[Node] = set()
        for node, partner in sorted(
            ((x, y) for x in left for y in right), key=lambda pair: -_likeness(a, b, backward, *pair)
        ):
            if node not in partners and partner not in taken:
                partners[node] = partner
                taken.add(partner)
    left, right = [node for node in ours if node not in partners], list(set(theirs) - set(partners.values()))
    if len(left) == len(right) == 1 and a.readers(left[0].outputs[0]) == b.readers(right[0].outputs[0]):
        partners[left[0]] = right[0]  # a sibling operator in the same place
    return partners


def _likeness(a: _View, b: _View, backward: Mapping[str, str], node: Node, partner: Node) -> float:
    """Equal weights count most, then what follows the nodes, then their names."""
    heads = a.head(node), b.head(partner)
    error = np.inf if heads[0] is None or heads[1] is None else miss(heads[0], heads[1]).l2
    return (
        (2.2 - error if error < 2 * SAME_IN_ANY_PRECISION else 0)
        + 2 * (a.future(node) == b.future(partner))
        + (node.name == partner.name)
        + 0.1 * (backward.get(node.outputs[0]) == partner.outputs[0])
        + 0.5 * (a.network.attributes(node.proto) == b.network.attributes(partner.proto))
        + 0.25 * (a.readers(node.outputs[0]) == b.readers(partner.outputs[0]))
    )
