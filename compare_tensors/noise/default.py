"""The default verdict: rounding is small for its precision and has no structure; a fault has structure."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from compare_tensors.core.errors import ReadError
from compare_tensors.core.stats import Stats, measure, passes
from compare_tensors.core.tensor import Pair
from compare_tensors.core.tolerance import Tolerance
from compare_tensors.noise.error import Excess, MeasuredError
from compare_tensors.noise.limits import NoiseLimits
from compare_tensors.noise.masks import HUGE
from compare_tensors.noise.negligible import negligible_terms
from compare_tensors.noise.precision import FP32, PRECISIONS, Precision, fits, grain, stored_precision, with_digits
from compare_tensors.noise.sample import PairSample
from compare_tensors.noise.slices import SliceTotals
from compare_tensors.results import Finding, Verdict
from compare_tensors.results.noise import Form, Noise, Structure, Yardstick

ARITHMETIC = ("fp32", "fp16", "bf16")  # that a run may have used, whatever it stored; TF32 rounds as fp16 does
GROSS = 0.3  # relative error; beyond the drift of every precision
OVER_BASELINE = 2  # times the baseline's error
FEW_VALUES = 32  # the error of fewer varies too much between two correct runs to be a yardstick
SHARED_BY_BASELINE = 0.5  # of a structure
SOUND_RUN = "give a sound run on the same inputs as --baseline"
CLEAR_MARK = 4  # a fault is this many times the tolerance that marks its values


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    tolerance: Tolerance
    stats: Stats
    noise: Noise | None = None
    findings: tuple[Finding, ...] = ()


class DefaultRule:
    def __init__(self, pair: Pair, stated_precision: str | None) -> None:
        self.pair, self.sample = pair, PairSample(pair)
        if stated_precision:
            precision = PRECISIONS[stated_precision]
        else:
            ours = stored_precision(pair.reference, self.sample.reference)
            theirs = stored_precision(pair.candidate, self.sample.candidate)
            precision = max(ours, theirs, key=lambda each: each.roundoff)
        self.precision = with_digits(precision, pair)
        self._grain = grain(pair, self.sample.size_at(1))

    def marking(self) -> Tolerance:
        """Wide enough for the worst value of a correct kernel. It decides nothing, but shows where a fault lies."""
        precision, sample = self.precision, self.sample
        largest = sample.size_at(1)
        near_zero = 0.0 if largest >= HUGE else CLEAR_MARK * sample.true_zero(precision, largest)
        atol = max(precision.atol * sample.size_at(0.25), near_zero) + self._grain
        return Tolerance(atol, precision.rtol, f"{precision.name} default")

    def negligible(self) -> Tolerance | None:
        """A tolerance within which no error has structure that counts; None if the sample is not within it."""
        sample, precision = self.sample, self.precision
        errors = np.abs(sample.error[sample.counted])
        atol, rtol = negligible_terms(precision, sample.sizes, errors)
        tolerance = Tolerance(atol + self._grain, rtol, f"{precision.name} default")
        if (errors > tolerance.atol + rtol * np.abs(sample.reference[sample.counted])).any():
            return None
        if rtol * sample.size_at(1) >= 0.5 and self._may_hold_ids():
            return None
        return tolerance

    def _may_hold_ids(self) -> bool:
        sizes = self.sample.sizes
        small = sizes[sizes * self.precision.epsilon < 2]
        return bool((small % 1 == 0).any())

    def plainly_matches(self) -> bool:
        """True only for a match, and without statistics."""
        tolerance = self.negligible()
        return tolerance is not None and passes(self.pair, tolerance)

    def measured(self) -> tuple[Stats, MeasuredError]:
        totals = SliceTotals(self.pair.reference, self.sample, self.precision.rtol)
        stats = measure(self.pair, self.marking(), totals)
        return stats, MeasuredError(self.pair, self.precision, self.sample, stats, totals.slices())

    def judge_briefly(self) -> Judgement:
        """As with drift, but an error that its size alone condemns is not searched for structure."""
        sample, precision, limit = self.sample, self.precision, self.precision.network
        error, size = (np.linalg.norm(values[sample.usable]) for values in (sample.error, sample.reference))
        if not precision.lattice and error > 2 * limit * size:
            tolerance = self.marking()
            stats = measure(self.pair, tolerance)
            rms = stats.reference_rms or 0.0
            if stats.mismatched and rms and (level := ((stats.rmse or 0.0) - self._grain) / rms) > limit:
                found = [Excess(Structure(Form.SIZE, level, rms), level / limit, limit)]
                return Judgement("differ", tolerance, stats, _noise(precision, Yardstick.NETWORK, level, limit, found))
        return self.judge(drift=True)

    def _grossly_wrong(self) -> tuple[Stats, MeasuredError] | None:
        """Where most values are beyond any precision's drift, no slice needs measuring."""
        sample = self.sample
        beyond = np.abs(sample.error[sample.usable]) > GROSS * np.abs(sample.reference[sample.usable])
        if 2 * np.count_nonzero(beyond) <= beyond.size or sample.mask_level > -np.inf:
            return None
        stats = measure(self.pair, self.marking())
        error = MeasuredError(self.pair, self.precision, sample, stats, [])
        return (stats, error) if error.level > GROSS else None

    def judge(self, drift: bool) -> Judgement:
        precision = self.precision
        yardstick = Yardstick.NETWORK if drift else Yardstick.KERNEL
        allowed = precision.network if drift else precision.kernel
        if (tolerance := self.negligible()) is not None:
            stats = measure(self.pair, tolerance)
            if not stats.mismatched:
                level = min(stats.relative_l2 or 0.0, tolerance.rtol)
                return Judgement("match", tolerance, stats, _noise(precision, yardstick, level, allowed))
        stats, error = self._grossly_wrong() or self.measured()
        if faults := error.beyond_network():
            noise = _noise(precision, yardstick, error.level, allowed, faults)
            is_only_large = all(each.structure.form in (Form.SIZE, Form.BULK) for each in faults)
            coarser = self._coarser(stats, error) if is_only_large and not stats.mismatched_nonfinite else None
            return replace(self._concluded("differ", stats, noise), findings=_hints(coarser))
        doubts = [] if drift else error.beyond_kernel()
        return self._concluded(
            "incomplete" if doubts else "match", stats, _noise(precision, yardstick, error.level, allowed, doubts)
        )

    def judge_against(self, baseline: Pair) -> Judgement:
        """The baseline says how large noise is, and excuses the structure that it shares."""
        trusted_rule = DefaultRule(baseline, self.precision.name)
        trusted_stats, trusted = trusted_rule.measured()
        if trusted_stats.mismatched_nonfinite:
            raise ReadError(f"{_label(baseline)}: it holds NaN or infinity where the reference does not; {SOUND_RUN}")
        if trusted.level > self.precision.network:  # it was stored more finely than it was computed
            self.precision = trusted_rule.precision = _precision_for(trusted.level, baseline)
            trusted = MeasuredError(baseline, self.precision, trusted.sample, trusted_stats, trusted.slices)
        precision = self.precision
        stats, error = self.measured()
        least = precision.kernel if stats.finite < FEW_VALUES else precision.unit
        allowed = max(OVER_BASELINE * trusted.level, least)
        limits = replace(NoiseLimits.of_network(precision), size=allowed)
        shared = list(trusted.structures(limits))
        faults = [each for each in error.beyond(limits) if not _is_shared(each.structure, shared)]
        noise = _noise(precision, Yardstick.BASELINE, error.level, allowed, faults)
        return self._concluded("differ" if faults else "match", stats, noise)

    def _concluded(self, verdict: Verdict, stats: Stats, noise: Noise) -> Judgement:
        """With a tolerance that agrees with the verdict: a match is within it, and a fault is not."""
        tolerance = self.marking()
        if stats.mismatched_nonfinite:
            return Judgement(
                "differ", tolerance, stats, noise if verdict == "differ" else replace(noise, structure=None)
            )
        if verdict == "match":
            tolerance = replace(tolerance, atol=stats.passing_atol or tolerance.atol)
            return Judgement(verdict, tolerance, stats.without_mismatches(), noise)
        assert noise.structure is not None
        narrow = marking_of(noise.structure, tolerance)
        if verdict == "differ" and narrow != tolerance:
            return Judgement(verdict, narrow, measure(self.pair, narrow), noise)
        return Judgement(verdict, tolerance, stats, noise)

    def _coarser(self, stats: Stats, error: MeasuredError) -> Noise | None:
        """The error at the finest coarser precision whose arithmetic would leave it, if there is one."""
        coarser = [each for each in map(PRECISIONS.__getitem__, ARITHMETIC) if each.roundoff > self.precision.roundoff]
        sides = self.sample.reference, self.sample.candidate
        halves = [each for each in coarser if each is not FP32 and any(fits(side, each) for side in sides)]
        coarser = halves[-1:] or coarser  # values that were stored in one say which it was
        for yardstick, precision in product((Yardstick.KERNEL, Yardstick.NETWORK), coarser):
            allowed = precision.kernel if yardstick is Yardstick.KERNEL else precision.network
            if error.level <= allowed:
                there = MeasuredError(self.pair, precision, self.sample, stats, error.slices)
                if not there.beyond_network() and (yardstick is Yardstick.NETWORK or not there.beyond_kernel()):
                    return _noise(precision, yardstick, error.level, allowed)
        return None


def marking_of(structure: Structure, widest: Tolerance) -> Tolerance:
    """A tolerance that the values which the structure affects are outside of."""
    part = abs(structure.amount) / CLEAR_MARK
    if not structure.size:
        return widest
    return replace(
        widest, atol=min(widest.atol, _one_digit(part * structure.size)), rtol=min(widest.rtol, _one_digit(part))
    )


def _one_digit(value: float) -> float:
    return float(f"{value:.0e}")


def _noise(
    precision: Precision, yardstick: Yardstick, level: float, allowed: float, excesses: list[Excess] | None = None
) -> Noise:
    noise = Noise(precision.name, yardstick, level, allowed, level / precision.roundoff)
    if not excesses:
        return noise
    named, most = excesses[0], max(each.times for each in excesses)
    return replace(noise, structure=named.structure, explained=named.least, excess=most)


def _hints(coarser: Noise | None) -> tuple[Finding, ...]:
    if coarser is None:
        return ()
    from compare_tensors.results.tensor_findings import CoarserRun  # on use: that module is slow to import

    is_drift = coarser.yardstick is Yardstick.NETWORK
    return (CoarserRun(precision=coarser.precision, is_drift=is_drift, steps=coarser.steps, verified=False),)


def _is_shared(structure: Structure, baseline: list[Structure]) -> bool:
    if structure.form is Form.SIZE:
        return False
    alike = (each for each in baseline if _is_same_place(each, structure))
    return any(each.amount / structure.amount >= SHARED_BY_BASELINE for each in alike)


def _is_same_place(ours: Structure, theirs: Structure) -> bool:
    return (ours.form, ours.axis, ours.indices) == (theirs.form, theirs.axis, theirs.indices)


def _precision_for(level: float, baseline: Pair) -> Precision:
    """The finest at which a trusted run could have that error."""
    fp16, bf16, fp8 = PRECISIONS["fp16"], PRECISIONS["bf16"], PRECISIONS["fp8"]
    for precision, most in ((FP32, FP32.network), (fp16, fp16.kernel), (bf16, bf16.network), (fp8, fp8.network)):
        if level <= most:
            return precision
    raise ReadError(f"{_label(baseline)}: it is itself off by more than any rounding explains; {SOUND_RUN}")


def _label(baseline: Pair) -> str:
    return baseline.candidate.origin.path or "the baseline"
