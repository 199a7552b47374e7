"""Which name on one side goes with which on the other, and which names the user wants."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache, partial

from compare_tensors.core.wording import counted, shortened
from compare_tensors.options import Options

Names = tuple[str, str]  # in the reference, and in the candidate
Words = tuple[str, ...]
LONGEST_PREFIX = 8  # words
LONE_NUMBER = re.compile(r"(?<![^\W_])\d+(?![^\W_])")
_NUMBER = re.compile(r"\d+")
# What a dumper adds to every name: trtexec the tensor's place in the run, and MNN its place among its node's outputs.
_COUNTERS = (re.compile(r"(?<![^/])\d{4,}_"), re.compile(r"_0$"))


def natural(name: str) -> list[tuple[str, int, str]]:
    """A sort key that puts layer2 before layer10."""
    return [(text, len(digits.lstrip("0")), digits.lstrip("0")) for text, digits in re.findall(r"(\D*)(\d*)", name)]


def layer_of(name: str) -> re.Match[str] | None:
    """The first number that stands alone, or else the first."""
    return LONE_NUMBER.search(name) or _NUMBER.search(name)


def family_of(name: str) -> str:
    """The name with * for its layer."""
    layer = layer_of(name)
    return f"{name[: layer.start()]}*{name[layer.end() :]}" if layer else name


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    literal, globs = _sorted_out(tuple(patterns))
    return name in literal or any(fnmatchcase(name, pattern) for pattern in globs)


def matches_some(pattern: str, *sides: Collection[str]) -> bool:
    """Whether the pattern chooses any name of these sides."""
    return any(pattern in side for side in sides) or any(fnmatchcase(name, pattern) for side in sides for name in side)


@lru_cache(8)
def _sorted_out(patterns: tuple[str, ...]) -> tuple[frozenset[str], list[str]]:
    """A script may pass thousands of plain names."""
    return frozenset(patterns), [pattern for pattern in patterns if re.search(r"[*?[]", pattern)]


def selected(name: str, options: Options, *other_names: str) -> bool:
    if not (options.only or options.exclude):
        return True
    names = name, *other_names
    if options.only and not any(matches_any(each, options.only) for each in names):
        return False
    return not options.exclude or not any(matches_any(each, options.exclude) for each in names)


def pair_names(
    reference_names: Iterable[str],
    candidate_names: Iterable[str],
    aliases_reference: Mapping[str, str] | None = None,
    aliases_candidate: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Reference name -> candidate name: equal names first, then the spellings that dumpers produce.

    A spelling that fits two names on one side pairs neither.
    """
    here, there = list(reference_names), list(candidate_names)
    pairs = {name: name for name in set(here).intersection(there)}

    def pair_by(key_here: Callable[[str], object], key_there: Callable[[str], object]) -> None:
        if len(pairs) < min(len(here), len(there)):
            taken = set(pairs.values())
            left = _unique((key_here(name), name) for name in here if name not in pairs)
            right = _unique((key_there(name), name) for name in there if name not in taken)
            pairs.update({name: right[key] for key, name in left.items() if key and key in right})

    for spelling in (_file_safe, _words, partial(_words, keep_port=True)):
        pair_by(spelling, spelling)
    for ours, theirs in ((aliases_reference, None), (None, aliases_candidate), (aliases_reference, aliases_candidate)):
        if ours or theirs:
            pair_by(_aliased(ours or {}), _aliased(theirs or {}))
    if len(pairs) < min(len(here), len(there)):
        pair_by(_uncounted(here), _uncounted(there))
        pair_by(*map(_without, _prefixes([*map(_words, here)], [*map(_words, there)], bool(pairs))))
    return {name: pairs[name] for name in here if name in pairs}


def spelling_note(pairs: Sequence[Names], shown: int) -> str:
    examples = [f"{shortened(ours)} = {shortened(theirs)}" for ours, theirs in pairs[:shown]]
    if len(pairs) > shown:
        examples.append("...")
    return f"Paired by spelling ({counted(len(pairs), 'name')}): {', '.join(examples)}" if pairs else ""


def _unique(keyed: Iterable[tuple[object, str]]) -> dict[object, str]:
    entries = list(keyed)
    counts = Counter(key for key, _ in entries)
    return {key: name for key, name in entries if counts[key] == 1}


def _file_safe(name: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9]", "_", name)
    return safe if re.search("[A-Za-z]", safe) else ""  # two names in another script have nothing left in common


def _words(name: str, keep_port: bool = False) -> Words:
    return tuple(re.findall(r"[^\W_]+", name if keep_port else name.removesuffix(":0")))


def _aliased(aliases: Mapping[str, str]) -> Callable[[str], Words]:
    return lambda name: _words(aliases.get(name, name))


def _uncounted(names: Sequence[str]) -> Callable[[str], Words]:
    """Only a counter that most names have is dropped, or `relu_0` would stand in for a lost `relu`."""
    for counter in _COUNTERS:
        if 2 * sum(bool(counter.search(name)) for name in names) > len(names):
            return lambda name: _words(counter.sub("", name, count=1))
    return _words


def _without(prefix: Words) -> Callable[[str], Words]:
    def rest(name: str) -> Words:
        words = _words(name)
        return words[len(prefix) :] if words[: len(prefix)] == prefix else ()

    return rest


def _prefixes(here: list[Words], there: list[Words], some_paired: bool) -> tuple[Words, Words]:
    """Prefixes to drop from each side. Each leads most of its side's names, or a lost tensor might find a partner."""
    found = [
        (len(shared), ours, theirs)
        for ours in _common_prefixes(here)
        for theirs in _common_prefixes(there)
        if bool(ours) != bool(theirs) or (ours and not some_paired and min(len(here), len(there)) > 1)
        for shared in [_tails(here, ours) & _tails(there, theirs)]
        if not (ours and theirs and any("".join(tail).isdigit() for tail in shared))  # input_0 is not output_0
    ]
    return max(found, key=lambda entry: entry[0], default=(0, (), ()))[1:]


def _common_prefixes(names: list[Words]) -> list[Words]:
    counts = Counter(words[:length] for words in names for length in range(1, min(len(words), LONGEST_PREFIX + 1)))
    return [(), *(prefix for prefix, count in counts.items() if 2 * count > len(names))]


def _tails(names: list[Words], prefix: Words) -> set[Words]:
    return {words[len(prefix) :] for words in names if words[: len(prefix)] == prefix}
