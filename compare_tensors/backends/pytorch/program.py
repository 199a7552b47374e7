"""Running the graph of a .pt2 archive, one tensor operator at a time, with no Python taken from the file."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch._C import _dispatch_has_kernel
from torch._ops import OpOverload

from compare_tensors.backends.pytorch.archive import Archive, distrusted, dtype_numbered
from compare_tensors.backends.pytorch.nesting import flattened
from compare_tensors.backends.pytorch.sources import from_stack_trace
from compare_tensors.backends.pytorch.trace import among
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.wording import bracketed, printable
from compare_tensors.results.graph import SourceLine

Json = Mapping[str, Any]

_SIZE_OPERATORS = "eq ne le ge lt gt neg pos mul add sub floordiv mod pow truediv and_ or_ lshift rshift getitem"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _SIZE_OPERATORS.split()},
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "ceil", "floor")},
    **{f"torch.sym_{name}": getattr(torch, f"sym_{name}") for name in ("not", "int", "float", "ite", "max", "min")},
    "torch._sym_sqrt": math.sqrt,
    "torch.sym_sqrt": math.sqrt,
    # It insists on the device of the export, and everything here runs on the CPU.
    "torch.ops.aten._assert_tensor_metadata.default": lambda *args, **kwargs: None,
}
_SYMBOL = re.compile(r"Symbol\('(\w+)'")
_REACHES_OUTSIDE = ("from_file", "_print")
_MEMORY_FORMATS = (None, torch.contiguous_format, torch.channels_last, torch.channels_last_3d, torch.preserve_format)


class Program(torch.nn.Module):
    """Takes the flattened inputs by name, and returns the flattened outputs."""

    def __init__(self, archive: Archive) -> None:
        super().__init__()
        self.archive, self.graph = archive, archive.graph_module["graph"]
        self.node: Json = {}  # the one that is running
        self.bound: dict[str, Any] = {}
        self.arguments: list[str] = []  # "" for one whose value the export fixed
        signature = archive.graph_module["signature"]
        for kind, spec in map(_only, signature["input_specs"]):
            if kind in ("user_input", "constant_input"):
                self.arguments += _names(spec.get("arg")) or [""]
            elif kind in ("parameter", "buffer", "tensor_constant"):
                self.bound[spec["arg"]["name"]] = archive.weights[spec[f"{kind}_name"]]
            else:
                raise ReadError(f"{archive.label}: it takes a {printable(kind)}; use ct.verify_export on the module")
        outputs = list(map(_only, signature["output_specs"]))
        self.returned = [spec["arg"] for kind, spec in outputs if kind == "user_output"]
        # A decomposed graph writes to nothing: it returns the new values, and the caller stores them.
        self.updated = {
            spec["arg"]["name"]: archive.weights[spec[kind.replace("mutation", "name")]]
            for kind, spec in outputs
            if kind in ("buffer_mutation", "parameter_mutation")
        }
        self.functions: dict[str, Callable[..., Any]] = {}
        self.spent: dict[int, set[str]] = {}  # by a node's id, the values that it is last to use
        self._resolve(self.graph)
        self.training = False

    def forward(self, **inputs: object) -> list[Any]:
        for name, given in inputs.items():
            self._check_input(name, given)
        values = self._run(self.graph, self.bound | inputs)
        results = [self._decoded(output, values) for output in self.returned]
        for name, weight in self.updated.items():
            weight.copy_(values[name])
        return results

    def example(self) -> dict[str, Any] | None:
        """The inputs that it was exported with."""
        leaves = flattened(self.archive.example)
        if self.archive.example is None or len(leaves) != len(self.arguments):
            return None
        return {name: leaf for name, leaf in zip(self.arguments, leaves, strict=True) if name}

    def blank(self) -> dict[str, Any]:
        """Inputs of the right types, and of the sizes that it was exported with."""
        inputs: dict[str, Any] = {}
        for name in filter(None, self.arguments):
            if (facts := self.graph["tensor_values"].get(name)) is None:
                raise ReadError(f"{self.archive.label}: its input {printable(name)} is no tensor; use ct.verify_export")
            sizes = [
                size["as_expr"]["hint"]["as_int"] if "as_expr" in size else size["as_int"] for size in facts["sizes"]
            ]
            inputs[name] = torch.zeros((), dtype=dtype_numbered(facts["dtype"])).expand(sizes)
        return inputs

    def output_names(self) -> list[str]:
        return [next(iter(_names(output)), "") for output in self.returned]

    def locate(self) -> SourceLine:
        metadata = self.node.get("metadata", {})
        innermost = metadata.get("nn_module_stack", "").rpartition(";")[2].split(",")
        return from_stack_trace(innermost[1] if len(innermost) > 2 else "", metadata.get("stack_trace", ""))

    def _check_input(self, name: str, given: Any) -> None:
        if (facts := self.graph["tensor_values"].get(name)) is None:
            return
        sizes, dtype = list(map(self._lengths, facts["sizes"])), dtype_numbered(facts["dtype"])
        fits = len(sizes) == given.ndim and all(a <= n <= b for (a, b), n in zip(sizes, given.shape, strict=True))
        if not fits or given.dtype != dtype:
            shape = [
                a if a == b else f"{a} to {b}" if b < math.inf else f"{a} or more" if a else "any" for a, b in sizes
            ]
            raise UsageError(
                f"{self.archive.label}: its input {printable(name)} is {dtype} {bracketed(shape)}, "
                f"not {given.dtype} {bracketed(given.shape)}; check --inputs"
            )

    def _lengths(self, size: Json) -> tuple[float, float]:
        """The least and the greatest for which the graph holds. As in torch, a least of 2 lets 0 and 1 through."""
        if "as_int" in size:
            return size["as_int"], size["as_int"]
        symbol = _SYMBOL.match(size["as_expr"]["expr_str"])
        limits = self.archive.ranges.get(symbol[1], {}) if symbol else {}
        least = limits.get("min_val") or 0
        return least if least > 2 else 0, limits.get("max_val") or math.inf

    def _resolve(self, graph: Json) -> None:
        """Look up every operator before any runs, so that a refusal comes first."""
        needed = set(_names(graph["outputs"]))
        for node in reversed(graph["nodes"]):
            used = set(_names([*(entry["arg"] for entry in node["inputs"]), *node["outputs"]]))
            self.spent[id(node)] = used - needed
            needed |= used
            if node["target"] not in self.functions:
                self.functions[node["target"]] = self._function(node["target"])
            for argument in node["inputs"]:
                if "as_graph" in argument["arg"]:
                    self._resolve(argument["arg"]["as_graph"]["graph"])

    def _function(self, target: str) -> Callable[..., Any]:
        if (
            known := _FUNCTIONS.get(target) or _CONTROL.get(target.removeprefix("torch.ops.higher_order."))
        ) is not None:
            return known
        label, found = self.archive.label, None
        if parts := re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)", target):
            namespace, name, overload = parts.groups()
            found = getattr(getattr(getattr(torch.ops, namespace), name, None), overload, None)
            if isinstance(found, OpOverload):
                # Without a kernel it is one of TorchScript's builtins, and those can write files.
                computes = _dispatch_has_kernel(found.name()) or name.startswith("sym_")
                if self.archive.trusted or (
                    namespace in ("aten", "prims") and computes and name not in _REACHES_OUTSIDE
                ):
                    return found
                raise distrusted(label, f"it calls {target}")
        raise ReadError(
            f"{label}: it calls {printable(target):.100}, an unknown operator; use ct.verify_export on the module"
        )

    def _run(self, graph: Json, values: dict[str, Any]) -> dict[str, Any]:
        for node in graph["nodes"]:
            given = [(entry, self._decoded(entry["arg"], values)) for entry in node["inputs"]]
            self.node = node
            if node["target"].endswith("wrap_with_autocast") and not self._is_on(node, graph, given[0][1]):
                given[0] = given[0][0], ""
            result = self.functions[node["target"]](
                *(value for entry, value in given if entry.get("kind") != 2),
                **{entry["name"]: value for entry, value in given if entry.get("kind") == 2},
            )
            names = [name for output in node["outputs"] for name in _names(output) or [""]]
            values.update(zip(names, among(result, object), strict=False))
            for name in self.spent[id(node)]:
                values.pop(name, None)
        return values

    def _is_on(self, node: Json, graph: Json, device: str) -> bool:
        """Whether the node's tensors were on that kind of device when it was exported."""
        names = _names([*(entry["arg"] for entry in node["inputs"]), *node["outputs"]])
        facts = filter(None, map(graph["tensor_values"].get, names))
        return any(each["device"]["type"] == device for each in facts)

    def _body(self, graph: Json, *operands: object) -> list[Any]:
        names = [next(iter(_names(entry)), "") for entry in graph["inputs"]]
        values = self._run(graph, dict(zip(names, operands, strict=True)))
        return [self._decoded(output, values) for output in graph["outputs"]]

    def _decoded(self, argument: Json, values: Mapping[str, Any]) -> Any:
        kind, content = _only(argument)
        match kind.removeprefix("as_"):
            case "none":
                return None
            case "name":
                return values[content]
            case "tensor":
                return values[content["name"]]
            case "tensors":
                return [values[item["name"]] for item in content]
            case "sym_int" | "sym_bool" | "sym_float" | "optional_tensor":
                return self._decoded(content, values)
            case "sym_ints" | "sym_bools" | "sym_floats" | "optional_tensors":
                return [self._decoded(item, values) for item in content]
            case "float":
                return float(content)  # "Infinity" and "NaN" are strings
            case "floats":
                return [float(item) for item in content]
            case "int" | "ints" | "bool" | "bools" | "string" | "strings" | "int_lists" | "float_lists":
                return content
            case "complex":
                return complex(float(content["real"]), float(content["imag"]))
            case "scalar_type":
                return dtype_numbered(content)
            case "memory_format":
                return _MEMORY_FORMATS[content]
            case "layout" if content == 7:
                return torch.strided
            case "device":
                return torch.device("cpu")
            case "graph":
                return partial(self._body, content["graph"])
        raise ReadError(
            f"{self.archive.label}: it has an argument {printable(kind)}; use ct.verify_export on the module"
        )


def _only(union: Json) -> tuple[str, Any]:
    (member,) = union.items()
    return member


def _names(argument: object) -> list[str]:
    """The values that an argument refers to."""
    if isinstance(argument, list):
        return [name for item in argument for name in _names(item)]
    if not isinstance(argument, dict):
        return []
    return [argument[key] for key in ("name", "as_name") if key in argument] or _names(list(argument.values()))


def _under_autocast(device: str, dtype: Any, enabled: bool, cache: Any, body: Any, *operands: Any) -> Any:
    """`device` is empty if the operands were on another, where autocast leaves them alone."""
    with torch.autocast("cpu", dtype, enabled) if device else nullcontext():
        return body(*operands)


def _while_loop(condition: Any, body: Any, carried: Sequence[Any], fixed: Sequence[Any]) -> Sequence[Any]:
    while condition(*carried, *fixed)[0]:
        carried = body(*carried, *fixed)
    return carried


_CONTROL: dict[str, Callable[..., Any]] = {
    "cond": lambda predicate, yes, no, operands: (yes if predicate else no)(*operands),
    "while_loop": _while_loop,
    "wrap_with_autocast": _under_autocast,
    "wrap_with_set_grad_enabled": lambda enabled, body, *operands: body(*operands),
}
