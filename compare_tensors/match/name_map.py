"""The user's own pairing of names: --names."""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.files import PathLike
from compare_tensors.readers.streams import content

AUTO = "auto"
MOST_WILDCARDS = 6  # each multiplies the ways in which a name can be tried

NameMap = Mapping[str, str] | PathLike | Sequence["NameMap"] | None


def wants_auto(given: NameMap) -> bool:
    return any(map(wants_auto, given)) if isinstance(given, list | tuple) else given == AUTO


def read_name_map(given: NameMap) -> dict[str, str]:
    """Reference name -> candidate name, from a mapping, a JSON file or REFERENCE=CANDIDATE, or a list of those."""
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    if given == AUTO:
        return {}
    if not isinstance(given, str | os.PathLike):
        return {ours: theirs for part in given for ours, theirs in read_name_map(part).items()}
    if isinstance(given, str) and "=" in given and not Path(given).exists():
        ours, _, theirs = given.partition("=")
        return {ours: theirs}
    expected = 'a name map is JSON such as {"reference name": "candidate name"}'
    try:
        names = json.loads(content(given))
    except OSError as error:
        raise ReadError(f"{given}: {error.strerror}; --names takes REFERENCE=CANDIDATE, a JSON file or auto") from error
    except (ValueError, RecursionError) as error:
        raise ReadError(f"{given}: not JSON ({error}); {expected}") from error
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise ReadError(f"{given}: {expected}")
    return names


def checked_name_map(given: NameMap, reference: Collection[str], candidate: Collection[str]) -> dict[str, str]:
    """With each pattern spelled out. Plain names come first, and then the patterns in their order."""
    entries = read_name_map(given)
    patterns = {ours: theirs for ours, theirs in entries.items() if "*" in str(ours) and ours not in reference}
    names = {ours: theirs for ours, theirs in entries.items() if ours not in patterns}
    for ours, theirs in names.items():
        for name, side, role in ((ours, reference, "reference"), (theirs, candidate, "candidate")):
            if name not in side:
                raise UsageError(f"--names: the {role} has no tensor {name!r}; `compare-tensors show` lists its names")
    for ours, theirs in patterns.items():
        taken = set(names.values())
        pairs = _spelled_out(ours, theirs, reference, candidate)
        names |= {name: partner for name, partner in pairs.items() if name not in names and partner not in taken}
    return names


def _spelled_out(ours: str, theirs: str, reference: Collection[str], candidate: Collection[str]) -> dict[str, str]:
    """Each * on the right stands for what the * in the same place on the left does."""
    if not ours.count("*") == theirs.count("*") <= MOST_WILDCARDS:
        raise UsageError(f"--names {ours!r}={theirs!r}: give both sides as many *, and at most {MOST_WILDCARDS}")
    pattern, (start, *rest) = re.compile("(.*?)".join(map(re.escape, ours.split("*"))), re.DOTALL), theirs.split("*")
    wanted = {
        name: start + "".join(text + after for text, after in zip(found.groups(), rest, strict=True))
        for name in reference
        if (found := pattern.fullmatch(name))
    }
    if pairs := {name: partner for name, partner in wanted.items() if partner in candidate}:
        return pairs
    lack = f"candidate has no tensor {next(iter(wanted.values()))!r}" if wanted else "reference has no such tensor"
    raise UsageError(f"--names {ours!r} pairs nothing: the {lack}; `compare-tensors show` lists its names")
