"""What the error looks like, for when no cause is verified."""

import math
from collections.abc import Iterator

import numpy as np

from compare_tensors.diagnose.case import Case
from compare_tensors.diagnose.fits import all_whole, centred, correlation, rms
from compare_tensors.diagnose.formats import FP32, holding
from compare_tensors.diagnose.grid import other_axes, thinned
from compare_tensors.diagnose.quantized import Lattice
from compare_tensors.diagnose.sample import ROLES, Sample, real
from compare_tensors.results import Finding
from compare_tensors.wording import number, share


def describe(case: Case) -> str:
    stats, sample = case.stats, case.sample
    if stats.mismatched == stats.mismatched_nonfinite:
        return "The only mismatches are NaN or infinite values; the finite ones pass."
    for role in ROLES:
        values = sample.flat(sample.of(role))
        size = stats.candidate_rms if role == "candidate" else stats.reference_rms
        if values.size > 4 and (values == values[0]).all() and math.isclose(size or 0, abs(values[0]), rel_tol=1e-5):
            return f"The {role} seems to hold nothing but {number(float(values[0]) + 0.0, 6)}: was it ever written?"
    if stats.count < 16:  # too few to have a pattern
        return ""
    density = stats.mismatched / stats.count
    traits = [f"{'dense' if density > 0.25 else 'sparse'} ({share(stats.mismatched, stats.count)} of the values)"]
    error, reference = sample.flat(sample.error), sample.flat(sample.reference)
    if np.count_nonzero(sample.failing) >= 16 and error.any():
        traits.append(_bias(error))
        if error.size >= 32 and abs(correlation(*sample.sides())) < 0.1 and density > 0.25:
            traits.append("as large as between unrelated tensors")
        elif density > 0.25 and sample.is_curve:
            traits.append("a function of the value alone, as from another activation or a gamma curve")
        else:
            traits += _proportion(reference, error)
        traits += _growth(sample)
    return f"The error is {', '.join(traits)}."


def _bias(error: np.ndarray) -> str:
    mean, deviation = float(error.mean()), rms(centred(error))
    if abs(mean) <= deviation * max(0.1, 4 / math.sqrt(error.size)):
        return "unbiased"
    return f"biased (the candidate is {number(abs(mean), 2)} {'higher' if mean > 0 else 'lower'} on average)"


def _proportion(reference: np.ndarray, error: np.ndarray) -> list[str]:
    reference, error = (thinned(values, 2048) for values in (reference, error))
    order = np.argsort(np.abs(reference))
    third = len(order) // 3
    if third < 16:
        return []
    sizes, errors = (
        [np.abs(values[part]).mean() for part in (order[:third], order[-third:])] for values in (reference, error)
    )
    if sizes[1] < 2 * sizes[0]:
        return []
    if errors[1] < 0.5 * sizes[1] and errors[1] / errors[0] > min(4, 0.6 * sizes[1] / sizes[0]) > 1.5:
        return [f"proportional to the value (about {share(float(errors[1] / sizes[1]), 1)} of it)"]
    return ["independent of the value"] if 0.7 < errors[1] / errors[0] < 1.4 else []


def _energy(sample: Sample, axis: int) -> np.ndarray:
    return np.square(sample.error).sum(other_axes(sample.error.ndim, axis))


def _growth(sample: Sample) -> list[str]:
    trends = []
    for axis, length in enumerate(sample.shape):
        if length >= 4 and sample.error.size >= 128:
            starts = np.arange(min(length, 8) + 1) * length // min(length, 8)
            levels = np.sqrt(np.add.reduceat(_energy(sample, axis), starts[:-1]) / (starts[1:] - starts[:-1]))
            if levels.max() > 2.5 * levels.min():
                trend = correlation(np.arange(len(levels), dtype=float), levels.argsort().argsort().astype(float))
                trends += [f"{'growing' if trend > 0 else 'shrinking'} along axis {axis}"] * (abs(trend) > 0.9)
    return trends


def same_values(case: Case) -> Iterator[Finding]:
    """A hint: sorted, the two sides agree. That takes a parameter for every value, so it proves no cause."""
    sides = case.pair.reference, case.pair.candidate
    if sides[0].size != sides[1].size or sides[0].size > 1 << 20 or case.is_complex or case.pair.mask:
        return
    if case.aligned and not math.isclose(case.stats.reference_rms or 0, case.stats.candidate_rms or 0, rel_tol=1e-4):
        return
    reference, candidate = (np.sort(real(side.array()), None) for side in sides)
    if np.unique(reference[:: 1 + reference.size // 1024]).size < 8:
        return
    gaps = np.abs(candidate - reference)
    left = gaps[~np.isnan(gaps)].max(initial=0)
    removed = not case.aligned or left <= 0.01 * (case.stats.max_abs or 0)
    if removed and case.tolerance.allows(reference, candidate).all():
        summary = "The two sides hold the same values, in an order that follows no pattern known here."
        yield Finding("reordered", False, summary, {"explained": 1.0}, "Sorting both removes all of the error.")


def _on_a_lattice(case: Case) -> Iterator[Finding]:
    """A whole run in a lower precision ends on its lattice, but many steps away."""
    sample = case.sample
    for role in ROLES if sample.misfit < 0.05 else ():
        coarse, fine = sample.sides(role)
        if np.unique(coarse[:1024]).size < 16 or all_whole(coarse) or case.tensor(role).dtype.itemsize < 4:
            continue
        repeats = 4 * np.count_nonzero(np.diff(np.sort(coarse))) < coarse.size
        lattice = Lattice.through(coarse[None], coarse[None]) if repeats and role == "candidate" else None
        if lattice and (all_whole(np.round(coarse * 255, 3)) or Lattice.through(fine[None], fine[None])):
            continue  # the pixels of a photograph, or data that was on a lattice to begin with
        form = next((form for form in holding(coarse) if form != FP32 and not form.holds(fine).all()), None)
        if lattice:
            steps, cause, precision = np.full(coarse.shape, lattice.step.item()), "quantized", "int8"
            what = f"lie on a lattice with the step {number(lattice.step.item(), 5)}"
        elif form:
            steps, cause, precision, what = (
                form.step(coarse),
                "precision",
                form.precision,
                f"are all exact in {form.name}",
            )
        else:
            continue
        explained = min(0.99, float(np.square(steps[coarse != 0]).sum() / 12 / np.square(coarse - fine).sum()))
        yield Finding(
            cause,
            False,
            f"The {role}'s values {what}, as if its whole run were in that precision.",
            {"side": role, "explained": explained},
            f"The last rounding alone accounts for about {share(explained, 1)} of the squared error.",
            f"--precision {precision}",
        )


def partial_forms(case: Case) -> Iterator[Finding]:
    """Hints: the error nearly has the form of a region or a lattice."""
    sample = case.sample
    total = sample.squared_error
    if not 0 < total < math.inf or np.count_nonzero(sample.failing) < 32:
        return
    yield from _on_a_lattice(case)
    for axis, length in enumerate(sample.shape):
        energy = _energy(sample, axis)
        top = int(energy.argmax())
        if length < 3 or energy[top] <= 0.9 * total:
            continue
        there, sizes = sample.failing.take(top, axis), np.square(np.where(sample.usable, sample.reference, 0))
        if there.sum() >= 16 and sizes.take(top, axis).sum() < 0.7 * sizes.sum():
            index = int(sample.grid[axis][top])
            # The indices that the sample left out have their errors too.
            whole = (case.stats.rmse or 0) ** 2 * case.stats.finite
            explained = min(
                float(energy[top] / total), energy[top] / there.size * case.stats.count / case.shape[axis] / whole
            )
            if explained > 0.5 and np.square(sample.error.take(top, axis)).max() < 0.5 * energy[top]:
                summary = f"Most of the error lies at index {index} of axis {axis}, but the rest does not pass."
                params = {"axis": axis, "indices": [index], "explained": float(explained)}
                yield Finding(
                    "slice", False, summary, params, f"It holds about {share(explained, 1)} of the squared error."
                )
    if (
        case.stats.max_abs == 1
        and sample.misfit < 0.05
        and all(all_whole(sample.flat(sample.of(role))) for role in ROLES)
    ):
        summary = "No integer is more than one level from the reference's, as when two runs round differently."
        yield Finding("rounding", False, summary, {"explained": 1.0}, "That would account for all of the error.")
