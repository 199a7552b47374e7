"""Finding a lone tensor's partner in a set."""

from dataclasses import dataclass
from pathlib import Path

from compare_tensors import readers
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.tensor import Tensor, TensorSet
from compare_tensors.core.wording import bracketed, listed
from compare_tensors.match.names import pair_names, selected
from compare_tensors.match.sets import likely_pairs
from compare_tensors.options import Options
from compare_tensors.results import Unchecked


@dataclass(frozen=True)
class Partner:
    name: str
    reason: str
    unreadable: tuple[Unchecked, ...] = ()  # members that might have had the shape too


def find_partner(tensor: Tensor, members: TensorSet, label: str, options: Options) -> Partner:
    names = [name for name in members if selected(name, options)]
    if len(names) == 1:
        return Partner(names[0], "the only tensor" + ("" if len(members) == 1 else " chosen"))
    stem = Path(tensor.origin.path or "").stem
    namesake = pair_names([stem], names, None, members.aliases).get(stem) if stem else None
    if namesake is not None and _fits(tensor, members[namesake]):
        return Partner(namesake, "its namesake")
    fitting, unreadable = [], []
    for name in names:
        try:
            fitting += [name] if _fits(tensor, members[name]) else []
        except ReadError as error:
            unreadable.append(Unchecked(name, str(error)))
    if len(fitting) == 1:
        return Partner(fitting[0], "the only tensor of that shape", tuple(unreadable))
    if namesake is not None:
        return Partner(namesake, "its namesake")
    if not fitting:
        raise UsageError(
            f"nothing to pair: {label} has no tensor of shape {bracketed(tensor.shape)} "
            f"among {listed(names) or 'none'}; choose one with --only NAME"
        )
    alike = [g.candidate for g in likely_pairs(TensorSet({"": lambda: tensor}), [""], members, fitting) if g.by_values]
    hint = f" (by its values it is {alike[0]})" if alike else ""
    raise UsageError(f"{label} has several tensors of that shape: {listed(fitting)}; choose one with --only NAME{hint}")


def _fits(tensor: Tensor, member: Tensor) -> bool:
    try:
        tensor, member = readers.comparable(tensor, member)
    except ReadError:  # raw bytes of another size
        return False
    return tensor.shape == member.shape
