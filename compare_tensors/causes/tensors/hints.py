"""Explanations that account for much of the error, but are not proved."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compare_tensors.causes.fits import all_whole
from compare_tensors.causes.tensors.case import LARGE, Case
from compare_tensors.causes.tensors.chain import Chain
from compare_tensors.causes.tensors.curves import mimics_a_curve
from compare_tensors.causes.tensors.quantized import Lattice
from compare_tensors.causes.tensors.sample import FEW, ROLES, UNRELATED, real
from compare_tensors.noise.formats import FP32, holding
from compare_tensors.results.tensor_findings import (
    OneLevelApart,
    Reduces,
    RunInFormat,
    RunOnLattice,
    SameValues,
    Shifted,
    TensorFinding,
    WrongSlice,
)

_CLOSE = 0.05  # the misfit that a whole run in a lower precision leaves, at most


def _misleads(chain: Chain) -> bool:
    """It lowers the error only by squashing outliers, or by coming near some other function of the value."""
    if mimics_a_curve(chain) or not chain.start.aligned:
        return mimics_a_curve(chain)
    before, after = chain.start.sample, chain.case.sample
    if isinstance(chain.steps[0].finding, Shifted) and after.misfit > 0.5 * before.bend:
        return True  # smooth values fit a line as well without the shift
    spoils = before.failing_share < 0.25 and after.failing_share > 0.5
    return bool(spoils or (after.failing_share > 0.1 and after.misfit > 1e-3 * before.bend and before.is_curve))


def nearest_chain(start: Case, chains: list[Chain]) -> list[TensorFinding]:
    """The chain that leaves the least of the error, if that is little. A longer one must earn each step."""
    before = min(start.sample.misfit, UNRELATED) if start.aligned else UNRELATED
    best, least = None, min(0.5 * before, 0.5)
    for chain in chains:
        sample = chain.case.sample
        enough = sample.misfit < least and sample.novel.sum() >= FEW + sum(4 * step.repairs for step in chain.steps)
        if enough and not _misleads(chain):
            best, least = chain, 0.5 * sample.misfit
    if best is None:
        return []
    explained = 1 - best.case.sample.misfit / before
    return [replace(each, verified=False, explained=explained) for each in best.findings(Reduces(len(best.steps)))]


def same_values(case: Case) -> Iterator[TensorFinding]:
    """Sorted, the two sides agree. That takes a parameter for every value, so it proves no cause."""
    sides = case.pair.reference, case.pair.candidate
    if sides[0].size != sides[1].size or sides[0].size > LARGE or case.is_complex or case.pair.mask:
        return
    if case.aligned and not math.isclose(case.stats.reference_rms or 0, case.stats.candidate_rms or 0, rel_tol=1e-4):
        return
    reference, candidate = (np.sort(real(side.array()), None) for side in sides)
    if np.unique(reference[:: 1 + reference.size // 1024]).size < FEW / 2:
        return
    gaps = np.abs(candidate - reference)
    left = gaps[~np.isnan(gaps)].max(initial=0)
    removed = not case.aligned or left <= 0.01 * (case.stats.max_abs or 0)
    if removed and case.tolerance.allows(reference, candidate).all():
        yield SameValues(verified=False, explained=1.0)


def partial_form(case: Case) -> list[TensorFinding]:
    """The error nearly has the form of a lattice or a region."""
    sample = case.sample
    if not 0 < sample.squared_error < math.inf or np.count_nonzero(sample.failing) < 2 * FEW:
        return []
    return list(itertools.islice(itertools.chain(_on_a_lattice(case), _in_a_slice(case), _one_level_apart(case)), 1))


def _on_a_lattice(case: Case) -> Iterator[TensorFinding]:
    """A whole run in a lower precision ends on its lattice, but many steps away."""
    for role in ROLES if case.sample.misfit < _CLOSE else ():
        coarse, fine = case.sample.sides(role)
        if case.tensor(role).dtype.itemsize < 4 or all_whole(coarse):
            continue
        distinct = np.unique(coarse).size if role == "candidate" else coarse.size
        lattice = Lattice.through(coarse[None], coarse[None]) if 4 * distinct <= coarse.size else None
        if lattice:
            if all_whole(np.round(coarse * 255, 3)) or Lattice.through(fine[None], fine[None]):
                continue  # the pixels of a photograph, or data that was on a lattice to begin with
            steps = np.full(coarse.shape, lattice.step.item())
            finding: TensorFinding = RunOnLattice(role, lattice.step.item())
        elif form := next((form for form in holding(coarse) if form != FP32 and not form.holds(fine).all()), None):
            steps, finding = form.step(coarse), RunInFormat(role, form.name)
        else:
            continue
        if np.unique(coarse[:1024]).size >= FEW:
            explained = min(0.99, float(np.square(steps[coarse != 0]).sum()) / 12 / case.sample.squared_error)
            yield replace(finding, verified=False, explained=explained)


def _in_a_slice(case: Case) -> Iterator[TensorFinding]:
    sample, stats = case.sample, case.stats
    for axis in (axis for axis, length in enumerate(sample.shape) if length >= 3):
        energies = sample.energy(axis)
        energy, top = float(energies.max()), int(energies.argmax())
        if energy <= 0.9 * sample.squared_error:
            continue
        there, sizes = sample.failing.take(top, axis), np.square(np.where(sample.usable, sample.reference, 0))
        if there.sum() < FEW or sizes.take(top, axis).sum() >= 0.7 * sizes.sum():
            continue
        # The indices that the sample left out have their errors too.
        in_all = energy / there.size * stats.count / case.shape[axis] / (np.square(stats.rmse or 0) * stats.finite)
        explained, index = min(energy / sample.squared_error, float(in_all)), int(sample.grid[axis][top])
        if explained > 0.5 and np.square(sample.error.take(top, axis)).max() < 0.5 * energy:
            yield WrongSlice(((axis, (index,)),), 1 / case.shape[axis], verified=False, explained=explained)


def _one_level_apart(case: Case) -> Iterator[TensorFinding]:
    if case.stats.max_abs == 1 and case.sample.misfit < _CLOSE and all(map(all_whole, case.sample.sides())):
        yield OneLevelApart(verified=False, explained=1.0)
