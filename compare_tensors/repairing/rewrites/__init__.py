"""Other ways to write one node, the least invasive first. Each is tried before use, so none need always hold."""

from collections.abc import Iterator

from compare_tensors.backends.runtime import RunError
from compare_tensors.model.network import Node
from compare_tensors.repairing.rewrites import formulas, general, spatial
from compare_tensors.repairing.rewrites.builder import Builder, DoesNotApply
from compare_tensors.replay.downstream import KeptRun
from compare_tensors.results.repair import Rewrite

WRITERS = (
    (Rewrite.CONSTANT, general.constant),
    (Rewrite.STATED_DEFAULTS, general.stated_defaults),
    (Rewrite.EXPLICIT_PADDING, spatial.explicit_padding),
    (Rewrite.FORMULA, formulas.formula),
    (Rewrite.FUNCTION_BODY, general.function_body),
    (Rewrite.REVERSED, general.reversed_axis),
    (Rewrite.SLICES, spatial.sliced),
    (Rewrite.GATHER, spatial.gathered),
    (Rewrite.MATMUL, spatial.multiplied),
)


def forms_of(kept: KeptRun, node: Node) -> Iterator[tuple[Rewrite, Builder]]:
    for form, write in WRITERS:
        builder = Builder(kept, node)
        try:
            builder.finish(write(builder))
        except (DoesNotApply, RunError):
            continue
        yield form, builder
