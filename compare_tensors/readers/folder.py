"""A folder as a set: every file below it, named by its path, less the few kinds that are known not to be tensors."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from compare_tensors.core.dtypes import parse_dtype
from compare_tensors.core.errors import ReadError
from compare_tensors.core.file_tensor import Stamp
from compare_tensors.core.tensor import Origin, Tensor, TensorSet
from compare_tensors.core.wording import listed
from compare_tensors.readers import detect, dump_folder, limits, raw
from compare_tensors.readers.source import (
    HEAD_BYTES,
    Found,
    LaterShard,
    Malformed,
    MissingShard,
    Opener,
    Source,
    blaming,
    check_count,
    check_unchanged,
    distinct,
)

_LONE = (".npy", ".raw", ".png", ".jpg", ".jpeg")  # never sets, so not opened until they are wanted
_LITTER = re.compile(
    r"\._.*|\.ds_store|\.git.*|\.cache|\.partial-.*|\..*\.sw[op]|__pycache__|__macosx|thumbs\.db|desktop\.ini"
)
_NOT_TENSORS = re.compile(
    r"(readme|licen[cs]e|notice|changelog)(\.txt|\.rst|\.md)?"
    r"|.*\.(onnx|onnx[._]data|pt2|pdf|ipynb)|(tokenizer|spiece|sentencepiece.*)\.model"
    r"|(.*_)?config\.json|(tokenizer|vocab|special_tokens_map|added_tokens|chat_template|trainer_state)\.json"
    r"|(modules|config_sentence_transformers|meta|metadata|manifest)\.json"
    r"|(vocab|merges|requirements|notes|input_list)\.txt|training_args\.bin"
)
# Tensors have such names too (lstm.h), so these are left out only if their content agrees.
_MAYBE_PROSE = re.compile(r"\..*|.*\.(md|py|sh|rs|js|c|cc|cpp|h|ya?ml|toml|ini|log|html?|svg|jinja|lock|tiktoken)")
_SHARD = re.compile(r".*-\d+-of-\d+")
_DIGITS = re.compile(r"(\d+)")


class _Member(NamedTuple):
    name: str
    file: str  # tells it from another of the same name
    opener: Opener
    alias: str = ""


def open_folder(folder: str) -> TensorSet:
    skipped: list[str] = []
    with blaming(folder):
        files = dict(_walk(folder, "", set(), skipped))
        notes: list[str] = []
        indexed = list(_indexed(folder, files, notes)) if files.pop(dump_folder.INDEX, None) else []
        members = indexed + _members(files, notes)
        if skipped:
            notes.append(f"{folder}: left out, as not tensors: {listed(sorted(skipped))}")
        if not members:
            raise Malformed("the folder holds no tensors" + (f", only {listed(sorted(skipped))}" if skipped else ""))
        uses = Counter(member.name for member in members)
        openers = distinct((m.name if uses[m.name] == 1 else m.file, m.opener) for m in members)
    aliases = {name: m.alias for name, m in zip(openers, members, strict=True) if m.alias not in ("", name)}
    return TensorSet(openers, Origin("folder", folder, notes=tuple(notes)), bool(indexed), aliases)


def _walk(folder: str, prefix: str, seen: set[str], skipped: list[str]) -> Iterator[tuple[str, str]]:
    """(name within the set's folder, path) of each file, in natural order."""
    real = os.path.realpath(folder)
    if real in seen:
        skipped.append(f"{prefix} (the same folder again, through a link)")
        return
    seen.add(real)
    if prefix.count("/") > limits.NESTING:
        raise Malformed(f"folders are nested deeper than the limit of {limits.NESTING}")
    with blaming(folder), os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: _natural(entry.name))
        check_count(len(entries))
    for entry in entries:
        name = entry.name.lower()
        if _LITTER.fullmatch(name):
            continue
        is_folder = os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()
        if is_folder and name.startswith("."):
            skipped.append(f"{prefix}{entry.name}/")
        elif is_folder:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", seen, skipped)
        elif not name.endswith(_LONE) and (_NOT_TENSORS.fullmatch(name) or _is_prose(name, entry.path)):
            skipped.append(prefix + entry.name)
        else:
            yield prefix + entry.name, entry.path


def _is_prose(name: str, path: str) -> bool:
    if not _MAYBE_PROSE.fullmatch(name) or os.path.splitext(name)[1] in detect.SUFFIXES or not os.path.isfile(path):
        return False
    try:
        source = Source(path)
    except (Malformed, OSError):
        return not os.path.getsize(path)
    kind = detect.format_of(source)
    if kind == "json_file":  # as "[tool]" and "[INFO] ..." also seem to be
        return not re.match(rb"\{|[\[\s]+[-\d.eE]+\s*[,\]]", source.opening)
    if kind in ("printout", "c_array"):  # as any code with a list in it seems to be
        return not re.match(rb"(?:tensor|array)\(|[\[\s]+[-\d.eE]+\s", source.opening)
    return kind in ("raw", "foreign") and detect.is_text(source, 512) and bool(re.search(rb"\s", source.opening))


def _natural(name: str) -> tuple[str, str]:
    parts = _DIGITS.split(name)
    parts[1::2] = [digits.zfill(20) for digits in parts[1::2]]
    return "\0".join(parts), name


def _indexed(folder: str, files: dict[str, str], notes: list[str]) -> Iterator[_Member]:
    """The members that our own index names, which are taken out of `files`."""
    gone = []
    for name, file, dtype in dump_folder.read_index(folder):
        if path := files.pop(file, None):
            yield _Member(name, name, _as_listed(path, partial(_open_indexed, path, dtype)), _stem(file))
        else:
            gone.append(name)
    if gone:
        notes.append(f"{folder}: in its index, but with no file: {listed(gone)}")


def _open_indexed(path: str, dtype: str) -> Tensor:
    tensor = detect.open_tensor(path)
    with blaming(path):
        return raw.retyped(tensor, parse_dtype(dtype)) if tensor.origin.raw or tensor.origin.notes else tensor


def _members(files: dict[str, str], notes: list[str]) -> list[_Member]:
    sets: dict[str, TensorSet] = {}
    lone: dict[str, _Member] = {}
    shards: set[str] = set()
    for file in sorted(files, key=lambda file: not file.endswith(".index.json")):  # an index speaks for its shards
        path = files[file]
        if shards and os.path.normpath(path) in shards:
            continue
        try:
            found = None if file.lower().endswith(_LONE) else detect.peek(path)
        except MissingShard:
            raise
        except ReadError:
            found = None  # it fails again when it is opened, and is reported then
        if isinstance(found, LaterShard):  # its first would have come before it, and claimed it
            raise MissingShard(f"{path}: the first shard, {found.first}, is missing or unreadable; download it again")
        if isinstance(found, TensorSet):
            sets[file] = found
            shards.update(getattr(found, "shards", ()))
            notes += found.origin.notes
        else:
            lone[file] = _lone(file, path, found)
    whole = Counter(os.path.dirname(file) for file in sets if not _SHARD.fullmatch(_stem(file)))
    members: list[_Member] = []
    for file in files:
        if file in sets:
            # The only set of a folder is the folder, so that a checkpoint has the same names however it is split.
            home = os.path.dirname(file)
            place = home if whole[home] == 1 or _SHARD.fullmatch(_stem(file)) else _stem(file)
            members += (
                _Member(f"{place}/{name}" if place else name, f"{file}/{name}", opener)
                for name, opener in sets[file].openers.items()
            )
        elif file in lone:
            members.append(lone[file])
    return members


def _lone(file: str, path: str, found: Found | None) -> _Member:
    stored_name, stem = getattr(found, "stored_name", ""), _stem(file)
    # What was found in a large file may hold all its text, so it is found again when it is wanted.
    is_small = found is not None and os.path.getsize(path) <= HEAD_BYTES
    opener = (
        partial(detect.open_tensor, path, found) if is_small else _as_listed(path, partial(detect.open_tensor, path))
    )
    home = file[: file.rfind("/") + 1]
    if named := raw.trtexec_name(file):
        return _Member(home + named[1], file, opener, stem)
    if not stored_name or re.fullmatch(r"(in|out)put_\d+", stem[len(home) :]):  # ONNX test data goes by number
        return _Member(stem, file, opener, stored_name and home + stored_name)
    return _Member(home + stored_name, file, opener, stem)


def _as_listed(path: str, opener: Opener) -> Opener:
    """A folder that is rewritten meanwhile would be read half as one run and half as the next."""
    try:
        return partial(_open_unchanged, path, Stamp.of(os.stat(path)), opener)
    except OSError:
        return opener  # which fails too, and says why


def _open_unchanged(path: str, stamp: Stamp, opener: Opener) -> Tensor:
    tensor = opener()
    with blaming(path):
        check_unchanged(stamp, path)
    return tensor


def _stem(file: str) -> str:
    stem, suffix = os.path.splitext(file)
    return stem if suffix.lower() in detect.SUFFIXES else file
