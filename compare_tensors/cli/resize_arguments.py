"""A framework's call as people type it on a command line: `mode=bilinear size=64,64 antialias=True`."""

import re
from collections.abc import Callable, Sequence

import click

from compare_tensors.core.errors import UsageError

_WORDS = {"true": True, "false": False, "none": None, "null": None, "nil": None}
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|nan)"

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def parse_settings(words: Sequence[str]) -> dict[str, object]:
    """Spaces and commas may fall anywhere, as in a call pasted from code: `size=(64, 64), mode='bilinear'`."""
    before, *parts = re.split(r"(?:^|[\s,])\s*-{0,2}([A-Za-z_][\w-]*)\s*=", " ".join(words))
    if before.strip():
        raise UsageError(f"arguments are written NAME=VALUE, such as size=64,64, not {before.strip()!r}")
    settings: dict[str, object] = {}
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        name = name.lower().replace("-", "_")
        if name in settings:
            raise UsageError(f"{name} is given twice; leave one out")
        if not text.strip(" ,"):
            raise UsageError(f"{name}= has no value; give one, or leave it out")
        settings[name] = parse_value(text)
    return settings


def parse_value(text: str) -> float | list[float] | str | None:
    """A number, a list of them (64,64 or 64x64 or [64, 64]), a truth value, or a name less its module."""
    bare = text.strip(" ,").strip("'\"")
    items = re.split(r"\s*[,;x\N{MULTIPLICATION SIGN}]\s*|\s+", bare.lower().strip("()[]{}, "))
    if all(re.fullmatch(f"{_NUMBER}(/{_NUMBER})?", item) for item in items):
        numbers = [_number(item) for item in items]
        return numbers if len(numbers) > 1 or bare[0] in "([{" else numbers[0]
    if bare.lower() in _WORDS:
        return _WORDS[bare.lower()]
    return bare.rpartition(".")[2] if re.fullmatch(r"([A-Za-z]\w*\.)+[A-Za-z]\w*", bare) else bare.removeprefix(":")


def _number(text: str) -> int | float:
    above, slash, below = text.partition("/")
    if slash:
        return float(above) / float(below) if float(below) else float("nan")
    return int(text) if re.fullmatch(r"[-+]?\d{1,18}", text) else float(text)


def numbers_option(_: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    if text is None:
        return None
    value = parse_value(text)
    if value is None or isinstance(value, str | bool):
        raise UsageError(f"{option.opts[0]} takes numbers with commas between them, not {text!r}")
    return value if isinstance(value, list) else [value]


def choice_option(argument: str) -> Callable[[click.Context, click.Parameter, str | None], str | None]:
    """A callback that reads one of the choices of an ONNX attribute, in any letter case and with hyphens."""

    def read(_: click.Context, option: click.Parameter, text: str | None) -> str | None:
        if text is None:
            return None
        from resize_impl.errors import unknown

        choices = _onnx_choices()
        word = text.strip().lower().replace("-", "_")
        kernel = re.sub(r"^(bi|tri)|_neighbou?r$", "", word)
        if kernel in choices["mode"] and argument == "coordinate_transformation_mode":
            raise UsageError(
                f"{text} is a kernel: give it as --interp. --mode is one of {', '.join(choices[argument])}"
            )
        if (word := kernel if argument == "mode" else word) not in choices[argument]:
            raise unknown(option.opts[0], text, choices[argument])
        return word

    return read


def choice_completion(argument: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    return lambda _, __, typed: [choice for choice in _onnx_choices()[argument] if choice.startswith(typed)]


def _onnx_choices() -> dict[str, tuple[str, ...]]:
    from resize_impl import FRAMEWORKS

    return {known.name: known.choices for known in FRAMEWORKS["onnx"].arguments}
