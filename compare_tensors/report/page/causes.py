"""The causes at the top of the page. The same fault in many places is told once."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from compare_tensors.core.wording import cut_apart, listed
from compare_tensors.report.findings import worded
from compare_tensors.results import Comparison, Finding
from compare_tensors.results.findings import Worded
from compare_tensors.results.graph import Culprit, SourceLine, WrongSide
from compare_tensors.results.ports import PortCulprit, Slipped

MOST_CAUSES = 40
MOST_PLACES = 24  # named under one cause
MOST_NODES = 3  # of a longer span, only the ends are named
PLACE_WIDTH = 100
WRONG_SIDES = {
    None: "",
    WrongSide.CANDIDATE: "the candidate is wrong",
    WrongSide.REFERENCE: "the reference is wrong",
    WrongSide.DISPUTED: "which side is wrong is disputed",
}


@dataclass(frozen=True)
class CauseGroup:
    """One explanation, and each place where it holds: a name and, if it has one, the position of its entry."""

    kind: str  # the operator, for a culprit
    findings: tuple[Worded, ...]
    wrong_side: str = ""
    places: list[tuple[str, int | None]] = field(default_factory=list)
    # A side, a file with its line, and the call there -> the modules that run it
    lines: dict[tuple[str, str, str], list[str]] = field(default_factory=dict)
    dump_next: list[str] = field(default_factory=list)

    def add_source(self, source: SourceLine | None, side: str = "") -> None:
        if source is not None:
            place = f"{source.file}:{source.line}" if source.line else source.file
            self.lines.setdefault((side, place, source.call), []).append(source.module)

    @property
    def sources(self) -> list[tuple[str, ...]]:
        """Each line once, however many layers run it."""
        return [
            (side, listed([*filter(None, dict.fromkeys(modules))], MOST_NODES), place, call)
            for (side, place, call), modules in sorted(self.lines.items(), key=lambda item: item[0][0])
        ]


def causes(comparison: Comparison, positions: Mapping[int, int]) -> list[CauseGroup]:
    """Those of the whole run come first. `positions` maps a result's `id` to its entry."""
    groups: dict[tuple[str, ...], CauseGroup] = {}

    def group(kind: str, findings: tuple[Finding, ...], wrong_side: str = "") -> CauseGroup:
        shown = tuple(map(_worded, findings))
        key = (kind, wrong_side, *(one.summary + one.fix for one in shown))
        return groups.setdefault(key, CauseGroup(kind, shown, wrong_side))

    if comparison.resize and comparison.resize.findings:
        return [] if comparison.resize.tabulates_findings else [group("", comparison.resize.findings)]
    if comparison.findings:
        group("The whole run" if comparison.graph else "The whole set", comparison.findings)
    culprits = comparison.graph.culprits if comparison.graph else ()
    for culprit, title in zip(culprits, titles(culprits), strict=True):
        kind = culprit.op_type if culprit.span == 1 else f"A span of {culprit.span:,} nodes"
        cause = group(kind, culprit.findings, WRONG_SIDES[culprit.wrong_side])
        cause.dump_next.extend(culprit.dump_next)
        cause.places.append((title, positions.get(id(culprit.replay))))
        cause.add_source(culprit.source)
        if isinstance(culprit, PortCulprit):
            cause.add_source(culprit.reference_source, "In the reference")
    for result in () if culprits else comparison.tensors:
        if result.findings:
            places = group("", result.findings).places
            if not comparison.lone:
                places.append((result.name, positions[id(result)]))
    return list(groups.values())


def _worded(finding: Finding) -> Worded:
    told = worded(finding)
    return replace(told, summary=f"Or: {told.summary}") if isinstance(finding, Slipped) and finding.is_rival else told


def titles(culprits: tuple[Culprit, ...]) -> list[str]:
    cuts = cut_apart((name for culprit in culprits for name in culprit.nodes), PLACE_WIDTH)
    named = ([cuts[name] for name in culprit.nodes] for culprit in culprits)
    return [", ".join(names) if len(names) <= MOST_NODES else f"{names[0]} … {names[-1]}" for names in named]
