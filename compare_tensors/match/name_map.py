"""The user's own pairing of names: --names."""

import json
import os
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.files import PathLike

NameMap = Mapping[str, str] | PathLike | Sequence["NameMap"] | None


def read_name_map(given: NameMap) -> dict[str, str]:
    """Reference name -> candidate name, from a mapping, a JSON file or REFERENCE=CANDIDATE, or a list of those."""
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    if not isinstance(given, str | os.PathLike):
        return {ours: theirs for part in given for ours, theirs in read_name_map(part).items()}
    if isinstance(given, str) and "=" in given and not Path(given).exists():
        ours, _, theirs = given.partition("=")
        return {ours: theirs}
    expected = 'a name map is JSON such as {"reference name": "candidate name"}'
    try:
        names = json.loads(Path(given).read_bytes())
    except OSError as error:
        raise ReadError(f"{given}: {error.strerror}; --names takes REFERENCE=CANDIDATE or a JSON file") from error
    except (ValueError, RecursionError) as error:
        raise ReadError(f"{given}: not JSON ({error}); {expected}") from error
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise ReadError(f"{given}: {expected}")
    return names


def checked_name_map(given: NameMap, reference: Container[str], candidate: Container[str]) -> dict[str, str]:
    names = read_name_map(given)
    for ours, theirs in names.items():
        for name, side, role in ((ours, reference, "reference"), (theirs, candidate, "candidate")):
            if name not in side:
                raise UsageError(f"--names: the {role} has no tensor {name!r}; `compare-tensors show` lists its names")
    return names
