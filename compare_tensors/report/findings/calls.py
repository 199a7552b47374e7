"""Why an export departs from its torch module, in words."""

import math
from collections.abc import Mapping
from dataclasses import replace

from compare_tensors.core.wording import bracketed, listed, number, printable, shortened
from compare_tensors.report.findings.dispatch import worded
from compare_tensors.results import call_findings as found
from compare_tensors.results.findings import Finding, Worded

SIZE_CURE = "Export with that axis in dynamic_shapes, and keep int(), range() and `if` away from its length."


def _said(finding: Finding, summary: str, evidence: str = "", fix: str = "", **params: object) -> Worded:
    if isinstance(proof := finding.proof, found.Rerun):
        falls = f"falls from {number(proof.before, 2)} to" if math.isfinite(proof.before) else "is"
        how = f"Run that way in torch, its error {falls}"
        if proof.in_onnx:
            how = "Replayed with torch's weights, its error falls to"
        evidence = f"{how} {number(proof.after, 2)} (relative L2)."
    return Worded(finding.cause, summary, params, evidence, fix, verified=finding.verified)


@worded.register
def _in_export(finding: found.InExport) -> Worded:
    return replace(worded(finding.finding), fix=" ".join(map(_cure, finding.cures)))


def _cure(cure: found.Cure) -> str:
    match cure:
        case found.Rescale(area, divisor, counts_padding):
            counting = "" if counts_padding else " and count_include_pad"
            return f"Leave out divisor_override{counting}, and multiply the result by {area} / {divisor}."
        case found.OtherInterpolate(keywords, moved):
            effect = f"move by {number(moved, 2)} (relative L2)" if moved else "stay"
            call = f"F.interpolate(x, {_keywords(keywords)})"
            return f"Write {call}: its export agrees with it, and torch's values {effect}."
        case found.GatherPixels():
            return "To keep torch's values, write x.index_select(axis, torch.arange(new) * old // new) for each axis."
        case found.OtherResizeNode(attributes):
            return f"To keep torch's values, give the Resize node {_keywords(attributes)}."


def _keywords(keywords: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in keywords.items())


@worded.register
def _not_exported(finding: found.NotExported) -> Worded:
    return _said(finding, "the export does not compute this call")


@worded.register
def _lost_argument(finding: found.LostArgument) -> Worded:
    name, written, exported = finding.name, finding.written, finding.exported
    reference, candidate = (written, exported) if finding.torch_is_reference else (exported, written)
    summary = f"the export loses {name}={written}: it computes what torch does with {name}={exported}"
    return _said(finding, summary, name=name, reference=reference, candidate=candidate)


@worded.register
def _lost_calls(finding: found.LostCalls) -> Worded:
    them = "them" if finding.are_several else "it"
    summary = f"the export lacks {finding.calls} next to this node: it computes what torch does without {them}"
    return _said(finding, summary, missing=finding.operator)


@worded.register
def _parted(finding: found.Parted) -> Worded:
    when = (f"step {finding.step}" if finding.step else "the prefill") + " of a left-padded batch" * finding.is_padded
    where = f"position {finding.position} of row {finding.row} (token {finding.token})"
    ours, theirs = finding.reference_choice, finding.candidate_choice
    choice = f"both choose {ours} next" if ours == theirs else f"torch chooses {ours} next, and the export {theirs}"
    params = {key: value for key, value in vars(finding).items() if key not in ("verified", "proof")}
    return _said(finding, f"they part at {when}, at {where}; {choice}", **params)


@worded.register
def _surplus_calls(finding: found.SurplusCalls) -> Worded:
    return _said(finding, f"since the last shared tensor torch runs {finding.calls}; the export may lack one")


@worded.register
def _other_checkpoint(finding: found.OtherCheckpoint) -> Worded:
    names, fix = list(finding.names), "Export again, or load the checkpoint that was exported."
    return _said(finding, f"the model has other weights for {listed(names, 2)}", fix=fix, name=names[0], names=names)


@worded.register
def _step_from_sizes(finding: found.StepFromSizes) -> Worded:
    return _said(finding, "the export takes its step from the sizes, and torch from scale_factor")


@worded.register
def _resized(finding: found.ResizedInTorch) -> Worded:
    from resize_impl.identification.wording import findings

    summary, params = findings.worded(finding.told.departure, "; by the model, it should")
    return Worded(finding.cause, f"in torch, {summary}", params, "Resized that way, its input gives torch's output.")


@worded.register
def _exported_in_training(finding: found.ExportedInTraining) -> Worded:
    summary = "the export was made in training mode: it normalises by each batch's own statistics"
    return _said(finding, summary, fix="Call module.eval(), and export again without training=.")


@worded.register
def _left_in_training(finding: found.LeftInTraining) -> Worded:
    evidence = "In evaluation mode, it gives the model's outputs." if finding.verified else ""
    fix = "Call module.eval() before exporting and before comparing."
    return _said(finding, "the module is in training mode", evidence, fix)


@worded.register
def _fast_path(finding: found.FastPath) -> Worded:
    summary = "the module takes a fast path in plain inference that it does not take when traced or exported"
    fix = "For torch's own transformer layers: torch.backends.mha.set_fastpath_enabled(False)."
    return _said(finding, summary, fix=fix)


@worded.register
def _baked_read(finding: found.BakedRead) -> Worded:
    here, traced = (shortened(" ".join(repr(each).split()), 40) for each in (finding.read, finding.exported))
    evidence = f"Made to read {traced} there, the module gives the model's outputs."
    if finding.cause is found.ExportCause.BAKED_BRANCH:
        what, fix = f"a branch: this test is {finding.read} here, and was {traced}", "Use torch.where or torch.cond."
    else:
        what, fix = f"a value that Python read: {here} here, {traced}", "Keep it a tensor."
    summary = f"the export baked in {what} when it was traced"
    return _said(finding, summary, evidence, fix, read=f"{finding.read!r:.100}", exported=f"{finding.exported!r:.100}")


@worded.register
def _suspected_read(finding: found.SuspectedRead) -> Worded:
    return _said(finding, f"Python reads a tensor's values with {finding.place}; an export fixes the result")


@worded.register
def _baked_size(finding: found.BakedSize) -> Worded:
    summary = f"it is right for {finding.right} but not for {finding.wrong}: the export may have baked in a size"
    return _said(finding, summary, fix=SIZE_CURE)


@worded.register
def _baked_length(finding: found.BakedLength) -> Worded:
    stays = f"axis {finding.axis} stays {finding.length} for {finding.wrong}, where torch has {finding.needed}"
    evidence = f"For {finding.right}, both have {finding.length} and the values agree."
    return _said(finding, f"the export baked in a size: {stays}", evidence, SIZE_CURE, axis=finding.axis)


@worded.register
def _cannot_run(finding: found.CannotRun) -> Worded:
    if not finding.verified:
        return _said(finding, f"it cannot run for {finding.wrong}: {finding.reason:.160}", fix=SIZE_CURE)
    summary = f"the export baked in a size: it runs for {finding.right}, but not for {finding.wrong}"
    return _said(finding, summary, f"onnxruntime says: {finding.reason:.160}", SIZE_CURE)


@worded.register
def _fixed_input(finding: found.FixedInput) -> Worded:
    must = f"{printable(finding.name)} must be {finding.declared}, and the module also takes {bracketed(finding.shape)}"
    return _said(finding, f"the export fixed a size: {must}", fix=SIZE_CURE, name=finding.name)
