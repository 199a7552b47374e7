"""What torch, numpy, JAX, MLX, TensorFlow, Rust and JavaScript print: one tensor, or several with names or without."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import Origin, Shape, Tensor
from compare_tensors.core.wording import listed
from compare_tensors.readers import brackets
from compare_tensors.readers.brackets import CUT_OFF, Gap, Group, Item, Numbers, line_of
from compare_tensors.readers.literal import literal_of, tensor_of
from compare_tensors.readers.source import Found, Malformed, Opener, Source, tensor_set

_TENSOR_HEAD = re.compile(r"(?:\w+\.)*(?:\w*[tT]ensor|(?:Device|nd|ND)?[aA]rray|Parameter|Variable|matrix)")
_DATA_KEYS = (None, "data", "cpuData", "numpy", "ort_tensor", "tensor", "value", "primitive", "array")
_SHAPE_KEYS = ("shape", "size", "dims")
_DTYPE_KEYS = ("dtype", "type")
_ABOUT_A_TENSOR = re.compile(r"(?i)(?:shapes?|sizes?|dims?|strides?)\W*$")  # a label over lengths, not over values
_HIDDEN_BY_NODE = re.compile(r"Object|\w*Array|Tensor")
# What is said in a dialect of its own, and the same in the common one. No line end is added or taken away.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?m)^ *(?:>>>|In \[\d+\]:|\$ |#|//|```).*", ""),  # what was typed, comments, and Markdown's fences
        (r"(?m)^ *+(?:\[rank\d+\]:|>(?= ))", ""),  # before each line: torchrun's rank, or a quotation's mark
        (r"(?m)^[^\[\n]{0,200}\.(?:cc|cpp|py):\d+\]", ""),  # glog and absl close a bracket that they never opened
        (
            r"(?m)^ *+\S{1,300}:\d+: \w*Warning: .*(?:(\n)  [A-Za-z_].*)?",
            r"\1",
        ),  # Python's, with one line of its source
        (r"(?m)^ *Out ?\[\d+\]:|^ *\(Pdb\)|Parameter containing:", ""),
        (r"\[\d{4}-\d\d-\d\d[^\]\n]{0,80}\]|\[\d\d:\d\d:\d\d[.\d]*\]", ""),  # a log's time
        (r"\b(?:np|numpy)\.(?:float|u?int|bool)\d*_?\(([^()\n]{1,40})\)|\bnp\.(True|False)_", r"\1\2"),
        (r"\b(?:vec|array)!\[", "["),
        (r"\bTensor\[(\[[\d, ]{0,200}\]) *, *(\w+)[^\]\n]{0,40}\]", r", shape=\1, dtype=\2"),  # candle's last line
        (r"\bTensor\[(?!dims)([^\[\];]*+); *(\w+)[^\]\n]{0,40}\]", r"array([\1], dtype=\2)"),  # and its short form
        (r",\s*+buffer: ArrayBuffer\(\d+\)[^\]\n]{0,200}", ""),  # a browser's console
    )
]


def read(source: Source) -> Found:
    text = brackets.decoded(source)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    reader = _Reader(text, Origin("printout", source.path))
    members = list(reader.outermost(brackets.parse(text)))
    if not members:
        raise Malformed("holds no printed tensor and no rows of plain numbers; print the values, or save them as .npy")
    if reader.skipped and not reader.has_values:
        raise Malformed(f"its numbers, such as {listed(reader.skipped, 1)}, are in no list or table; print them alone")
    notes = (f"left out, as not tensors: {listed(reader.skipped)}",) if reader.skipped else ()
    if len(members) == 1:
        return lambda: members[0][1]().noting(*notes)
    origin = replace(reader.origin, notes=tuple(f"{source.path}: {note}" for note in notes))
    return tensor_set(members, origin, ordered=True)


class _Reader:
    def __init__(self, text: str, origin: Origin) -> None:
        self.text, self.origin = text, origin
        self.skipped: list[str] = []
        self.has_values = False  # and not only lists of integers, which may be the shapes in a title

    def outermost(self, items: list[Item]) -> Iterator[tuple[str, Opener]]:
        """Tensors among prose. Each is named by its label, or else by its place."""
        label_start, found = 0, []
        for position, item in enumerate(items):
            if isinstance(item.value, Numbers):
                self._leave_out(item)
            elif isinstance(item.value, Group) and not self._is_aside(item):
                value = _with_trailing_facts(items, position)
                if members := list(self._members(item._replace(value=value), "")):
                    found.append((self._label(label_start, item.start), members))
                    label_start = item.stop
                    self.has_values |= _lengths(value) is None
        for place, (label, members) in enumerate(found):
            prefix = label or ("" if len(found) == 1 else str(place))
            yield from ((".".join(filter(None, [prefix, name])), opener) for name, opener in members)

    def _leave_out(self, item: Item) -> None:
        before, after = self._around(item)
        if not before.strip() and not after.strip(" ,"):
            raise Malformed(f"{line_of(self.text, item.start)}: numbers outside any bracket; {CUT_OFF}")
        if "." in self.text[item.start : item.stop]:
            self.skipped.append(f"{item.key or ''} {self.text[item.start : item.stop]}".strip())

    def _around(self, item: Item) -> tuple[str, str]:
        """The nearby text of the lines on which it starts and ends."""
        reach = 200
        before = self.text[max(0, item.start - reach) : item.start].rpartition("\n")[2]
        return before, self.text[item.stop : item.stop + reach].partition("\n")[0]

    def _is_aside(self, item: Item) -> bool:
        """Lengths, a remark in parentheses, or a log's counter."""
        group = item.value
        assert isinstance(group, Group)
        if not _is_flat(group) or _is_tensor(group):
            return False
        before, after = self._around(item)
        count = sum(len(each.value.words) for each in group.items if isinstance(each.value, Numbers))
        are_lengths = _lengths(group) is not None
        if group.bracket != "[":
            return bool(group.head) or are_lengths or count < 2
        is_counter = count == 1 and not before.strip() and bool(re.match(r" +\w", after))
        return is_counter or (are_lengths and bool(_ABOUT_A_TENSOR.search(before)))

    def _label(self, start: int, stop: int) -> str:
        """The words before a tensor on its line, or on the line above if that ends in a colon."""
        *above, line = self.text[max(start, stop - 1000) : stop].split("\n")
        above = [each.strip() for each in above if each.strip()]
        if not line.strip() and above and above[-1].endswith((":", "=")):
            line = above[-1]
        line = re.sub(r"torch\.Size\([^)]*\)|\([\d, ]*\)|^\s*\[[^\]]*\]|\btorch\.\w+", "", line)
        return " ".join(line.split()).strip(" :=,'\"")

    def _members(self, item: Item, name: str) -> Iterator[tuple[str, Opener]]:
        group = item.value
        assert isinstance(group, Group)
        if _is_tensor(group) or _is_values(group):
            yield name, partial(self._opened, item)
            return
        if group.head == "torch.Size":
            return
        words = [each.value for each in group.items]
        if group.bracket == "[" and len(words) == 1 and _HIDDEN_BY_NODE.fullmatch(str(words[0])):
            yield name, _refuse_hidden
        has_tensors = any(isinstance(value, Group) for value in words)
        for key, child in _children(group):
            below = f"{name}.{key}" if name else key
            if isinstance(child.value, Group):
                yield from self._members(child, below)
            elif isinstance(child.value, Numbers) and (has_tensors or group.bracket == "{"):
                yield below, partial(self._opened, child)

    def _opened(self, item: Item) -> Tensor:
        assert isinstance(item.value, Group | Numbers)
        try:
            return _tensor(item.value, self.origin)
        except Malformed as error:
            raise Malformed(f"{line_of(self.text, item.start)}: {error}") from None


def _refuse_hidden() -> NoReturn:
    raise Malformed("node hid its values as [Array] or [Object]; print it with console.dir(x, { depth: null })")


def _children(group: Group) -> Iterator[tuple[str, Item]]:
    """By key, or else by place, as the members of a container in memory are named."""
    place = 0
    for position, item in enumerate(group.items):
        place += bool(position and item.after_comma)
        if isinstance(item.value, Numbers) and item.key is None:
            for offset, word in enumerate(item.value.words):
                yield str(place + offset), item._replace(value=Numbers([word], False))
            place += len(item.value.words) - 1
        elif not (item.key and _ABOUT_A_TENSOR.fullmatch(item.key)):
            yield item.key or str(place), item


def _is_flat(group: Group) -> bool:
    return all(isinstance(item.value, Numbers) and item.key is None for item in group.items)


def _is_tensor(group: Group) -> bool:
    """A call or an object that holds one tensor's values, and facts about them."""
    if _TENSOR_HEAD.fullmatch(group.head):
        return True
    keys = {item.key for item in group.items}
    if group.bracket != "{" or not (keys & {"data", "cpuData", "value"} and keys & {"dims", "shape"}):
        return False
    # A dict may have those keys beside other tensors, which must not be passed over.
    arrays = (item.value for item in group.items if item.key not in (*_SHAPE_KEYS, "strides", "stride"))
    return sum(isinstance(value, Group) and (_is_values(value) or _is_tensor(value)) for value in arrays) <= 1


def _is_variant(group: Group) -> bool:
    """Of an enum in Rust, around one tensor: `Float(NdArrayTensor { ... })`."""
    values = [item.value for item in group.items]
    return group.bracket == "(" and len(values) == 1 and isinstance(values[0], Group) and _is_tensor(values[0])


def _is_values(group: Group) -> bool:
    """A list that starts as numbers do. A stray word in it is then a fault, not a reason to pass over it."""
    if group.bracket == "<" or (group.head and group.bracket != "[") or not group.items:
        return False
    values = [item.value for item in group.items]
    if any(isinstance(value, Group) and not _is_values(value) and value.items for value in values):
        return False
    if group.items[0].key is not None:
        return False
    if any(isinstance(value, Group) for value in values):
        return not any(isinstance(value, Numbers) for value in values) and not _holds_typed_arrays(group)
    numbers = [word for value in values if isinstance(value, Numbers) for word in value.words]
    if all(isinstance(value, Numbers | Gap) for value in values):
        return True
    has_commas = any(item.after_comma for item in group.items)
    return group.bracket == "[" and (any("." in word for word in numbers) or (has_commas and bool(numbers)))


def _holds_typed_arrays(group: Group) -> bool:
    """Of several lengths, so that they are no rows of one tensor."""
    return len({item.value.length for item in group.items if isinstance(item.value, Group)}) > 1


def _with_trailing_facts(items: list[Item], position: int) -> Group:
    """Rust's crates print `[1.0, 2.0], shape=[2]`, which is the inside of a call."""
    group, stop = items[position].value, position + 1
    assert isinstance(group, Group)
    while stop < len(items) and items[stop].after_comma and items[stop].key in (*_SHAPE_KEYS, *_DTYPE_KEYS):
        stop += 1
    if stop == position + 1 or group.bracket != "[":
        return group
    return Group("(", "array", items=[items[position]._replace(key=None), *items[position + 1 : stop]])


def _tensor(value: Group | Numbers, origin: Origin) -> Tensor:
    dtype = shape = None
    is_torch = False
    while isinstance(value, Group) and (_is_tensor(value) or _is_variant(value)):
        facts = {item.key: item.value for item in reversed(value.items)}
        dtype = next(filter(None, (_dtype(facts.get(key)) for key in _DTYPE_KEYS)), dtype)
        shape = next((found for key in _SHAPE_KEYS if (found := _lengths(facts.get(key))) is not None), shape)
        is_torch = value.head == "tensor"
        if "quantization_scheme" in facts:  # its values are printed as the floats that they stand for
            dtype = None
        data = (item.value for item in value.items if item.key in _DATA_KEYS)
        value = next((each for each in data if isinstance(each, Group | Numbers)), None) or _refuse_valueless()
    literal = replace(literal_of(value), is_padded=is_torch)
    if isinstance(value, Group) and value.head:  # a JavaScript typed array
        dtype = _dtype(value.head.removeprefix("Big").removesuffix("Clamped"))
        origin = replace(origin, shaped=shape is not None)
    if dtype is None and is_torch and any("." in word for word in literal.words):
        dtype = np.dtype(np.complex64 if literal.words[0].endswith("j") else np.float32)
    return tensor_of(literal, origin, dtype, shape)


def _refuse_valueless() -> NoReturn:
    raise Malformed("the tensor is printed without its values; print them, from a dense tensor on a real device")


def _dtype(value: object) -> np.dtype | None:
    """None for a name that says nothing for sure, such as `float`."""
    word = value.rpartition(".")[2] if isinstance(value, str) else ""
    if word.lower() not in ("", "float", "int"):
        with suppress(UsageError):
            return parse_dtype(word)
    return None


def _lengths(value: object) -> Shape | None:
    if isinstance(value, Group) and value.head == "Shape" and len(value.items) == 1:  # burn's
        value = value.items[0].value
    if not (isinstance(value, Group) and _is_flat(value)):
        return None
    words = [word for item in value.items if isinstance(item.value, Numbers) for word in item.value.words]
    return tuple(map(int, words)) if all(re.fullmatch(r"[0-9]{1,18}", word) for word in words) else None
