"""A repair, in words: how far the outputs are off, what was changed, and how to tell the converter."""

from collections.abc import Sequence

from compare_tensors.core.files import PathLike
from compare_tensors.core.wording import bracketed, counted, cut_apart, listed, number, printable, share, shortened
from compare_tensors.report.findings import worded
from compare_tensors.report.lossy_text import NAME_WIDTH, closeness
from compare_tensors.report.tensor_text import aligned, labelled
from compare_tensors.results import TensorResult
from compare_tensors.results.noise import Measure
from compare_tensors.results.repair import Cost, Outputs, Repair, Rewrite, Rewritten

OUTPUTS, NODES = 3, 8  # that one screen shows
_BUDGETS = {Measure.RELATIVE_L2: "relative L2 at most", Measure.COSINE: "cosine at least", Measure.KL: "KL at most"}
# onnxruntime's plain function of this name casts to float16 between two blocked nodes, so a chain still overflows.
_CONVERTERS = {
    "convert_float_to_float16": "convert_float_to_float16 of onnxconverter-common, or of onnxruntime's OnnxModel"
}
_FORMS = {
    Rewrite.STATED_DEFAULTS: "with its defaults stated",
    Rewrite.FUNCTION_BODY: "as its function body",
    Rewrite.FORMULA: "as its formula",
    Rewrite.EXPLICIT_PADDING: "with explicit padding",
    Rewrite.SLICES: "from one slice for each place in its window",
    Rewrite.GATHER: "by gathering what each output reads",
    Rewrite.MATMUL: "as a product with a matrix of weights along each axis",
    Rewrite.REVERSED: "on the reversed axis",
    Rewrite.CONSTANT: "as the constant that it makes",
}


def lines(repair: Repair, output: PathLike | None, everything: bool = False) -> list[str]:
    chosen_on, others = repair.sets
    body = _output_lines(
        "Output",
        repair.outputs,
        f", at worst on {counted(chosen_on, 'set')} of inputs" if others or chosen_on > 1 else "",
        everything,
    )
    body += _output_lines("Held out", repair.held_out, f", at worst on {counted(others, 'other set')}", everything)
    corrected = [
        (each.node, each.op_type, worded(found).summary) for each in repair.corrected for found in each.findings
    ]
    body += _listing("Corrected", corrected, everything)
    body += _listing("Rewritten", [(each.node, each.op_type, _form(each)) for each in repair.rewritten], everything)
    body += _restored_lines(repair, everything)
    body += _listing("Not cured", [(listed(each.nodes, 2), each.op_type, "") for each in repair.remaining], everything)
    body += _curve_lines(repair)
    for recipe in repair.recipes:
        converter = _CONVERTERS.get(recipe.converter, recipe.converter)
        body += labelled("Converter", f"the same nodes, for {converter}:", f"{recipe.argument}={list(recipe.nodes)}")
    body += labelled("Note", *repair.notes)
    return [printable(line) for line in (_headline(repair, output), *(f"  {line}" for line in body))]


def _headline(repair: Repair, output: PathLike | None) -> str:
    counts = {"corrected": len(repair.corrected), "rewritten": len(repair.rewritten), "restored": repair.cost.nodes}
    done = " and ".join(f"{counted(count, 'node')} {verb}" for verb, count in counts.items() if count)
    done = f"with {done}" if done else "as it is"
    budgets = {each.measure: each.limit for output in repair.outputs for each in output.after.budgets}
    wanted = ", ".join(f"{_BUDGETS[measure]} {limit:g}" for measure, limit in budgets.items())
    if repair.ok:
        outcome = f"is within the budget ({wanted})" if budgets else "has no culprit"
        return f"MATCH: {done}, {repair.candidate} {outcome}" + ("" if output is None else f"; wrote {output}")
    outcome = f"misses the budget ({wanted})" if budgets else "still differs"
    nearest = "at its nearest, " if repair.nodes else ""
    return f"DIFFER: {nearest}{done}, {repair.candidate} {outcome}; nothing was written"


def _output_lines(label: str, outputs: Sequence[Outputs], where: str, everything: bool) -> list[str]:
    ranked = sorted(outputs, key=lambda each: (each.after.ok, -each.after.severity))
    texts = []
    for each in ranked[: None if everything else OUTPUTS]:
        texts.append(f"{shortened(each.after.name)}{where}")
        texts += [
            f"  before  {_measures(each.before) if each.before else 'does not run'}",
            f"  after   {_measures(each.after)}",
        ]
    return labelled(label, *texts, *_more(len(ranked), OUTPUTS, everything))


def _measures(result: TensorResult) -> str:
    text, prediction = closeness(result), result.prediction
    if prediction is None or result.identical:
        divergences = [each.value for each in result.budgets if each.measure is Measure.KL]
        return text + "".join(f", KL {number(value, 2)}" for value in divergences)
    agreed = share(prediction.rows - prediction.changed, prediction.rows)
    return f"{text}, top-1 agrees in {agreed} of {counted(prediction.rows, 'row')}, KL {number(prediction.kl_mean, 2)}"


def _restored_lines(repair: Repair, everything: bool) -> list[str]:
    if not repair.restored:
        return []
    rows = [
        (
            each.nodes[0],
            each.op_type + (f" +{len(each.nodes) - 1}" if each.nodes[1:] else ""),
            f"{share(each.share, 1)} of the error",
        )
        for each in repair.restored
    ]
    if not repair.lossy.nodes:
        return _listing("Restored", rows, everything, f"{counted(repair.cost.nodes, 'node')} from the reference")
    total = f"{repair.cost.nodes:,} of {counted(repair.lossy.nodes, 'lossy node')}: {_cost(repair.cost, repair.lossy)}"
    return _listing("Restored", rows, everything, total)


def _cost(cost: Cost, whole: Cost) -> str:
    weights = f"{_size(cost.bytes)} of weights ({share(cost.bytes, whole.bytes)})"
    return f"{weights} and {share(cost.multiplications, whole.multiplications)} of the multiplications"


def _size(size: int) -> str:
    return (
        f"{number(size / 1e6)} MB"
        if size >= 1e6
        else f"{number(size / 1e3)} kB"
        if size >= 1e3
        else counted(size, "byte")
    )


def _curve_lines(repair: Repair) -> list[str]:
    whole = repair.lossy
    rows = [
        (
            f"{cost.nodes:,}",
            _size(cost.bytes),
            share(cost.multiplications, whole.multiplications),
            number(point.relative_l2),
        )
        for point in repair.curve
        for cost in [point.cost]
    ]
    table = aligned([("Nodes", "Weights", "Multiplications", "Relative L2"), *rows])
    return labelled("Curve", "what restoring more would buy; --max-relative-l2 chooses", *table) if rows[1:] else []


def _form(it: Rewritten) -> str:
    fixed = "" if it.fixed_shape is None else f"; only for the input shape {bracketed(it.fixed_shape)}"
    return f"{_FORMS[it.form]} ({listed(it.operators, 6)}){fixed}"


def _listing(label: str, rows: Sequence[tuple[str, str, str]], everything: bool, *head: str) -> list[str]:
    first = rows[: None if everything else NODES]
    cuts = cut_apart((row[0] for row in first), NAME_WIDTH)
    shown = [(cuts[node], *rest) for node, *rest in first]
    return labelled(label, *head, *aligned(shown), *_more(len(rows), NODES, everything)) if rows else []


def _more(count: int, shown: int, everything: bool) -> list[str]:
    return [] if everything or count <= shown else [f"and {count - shown:,} more, with --all"]
