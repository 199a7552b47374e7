"""`compare-tensors repair`: its arguments, and nothing else."""

import sys
from typing import Any

import click

from compare_tensors.cli import shell
from compare_tensors.cli.compare import parse_dims, runtime_options
from compare_tensors.cli.shell import PATH

EXAMPLES = """\b
Examples:
  compare-tensors repair model.onnx int8.onnx --inputs real.npz --max-relative-l2 0.05 -o mended.onnx
  compare-tensors repair model.onnx fp16.onnx --inputs real.npz -o mended.onnx
  compare-tensors repair model.onnx --runtime openvino -o mended.onnx

Exit code: 0 repaired and written, 1 not repaired and nothing written, 2 an error.
"""


@click.command(context_settings=shell.CONTEXT, epilog=EXAMPLES, no_args_is_help=True)
@click.argument("reference", type=PATH)
@click.argument("candidate", type=PATH, required=False)
@click.option("-o", "--output", required=True, type=PATH, metavar="OUT.onnx", help="Where the repaired model goes.")
@click.option("--max-relative-l2", type=float, metavar="X", help="A budget. With none, cure the culprits.")
@click.option("--min-cosine", type=float, metavar="X", help="A budget for each output.")
@click.option("--max-kl", type=float, metavar="X", help="A budget for the mean KL divergence along --class-axis (-1).")
@click.option("--class-axis", type=int, metavar="N", help="The axis of the outputs' class scores.")
@click.option("--only", multiple=True, metavar="GLOB", help="Judge only these outputs. Repeatable.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave these outputs unjudged. Repeatable.")
@click.option("--names", multiple=True, metavar="R=C|FILE", help="Pair these inputs or outputs.")
@click.option("--inputs", multiple=True, type=PATH, metavar="[NAME=]FILE", help="Repeatable; some are held out.")
@click.option("--dim", "dims", multiple=True, metavar="NAME=N", help="A dynamic dimension's size in random inputs.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="The seed of random inputs (0).")
@runtime_options
@click.option("--candidate-provider", metavar="NAME", help="The onnxruntime provider that runs the candidate.")
@click.option("--candidate-optimization", metavar="LEVEL", help="Prove the result at: none, basic, extended or all.")
@click.option("--custom-ops", multiple=True, type=PATH, metavar="LIBRARY", help="Load onnxruntime custom operators.")
@shell.json_option
@shell.all_option
def repair(reference: str, candidate: str | None, output: str, as_json: bool, everything: bool, **given: Any) -> None:
    """Write CANDIDATE, changed as little as meets the budget: faults corrected, and REFERENCE's nodes restored.

    With --runtime in place of CANDIDATE, write REFERENCE with the nodes that the runtime gets wrong in another form.
    """
    from compare_tensors import api

    options = {name: value for name, value in given.items() if value != ()} | {"dims": parse_dims(given["dims"])}
    report = api.repair(reference, candidate, output=output, **options)
    if as_json:
        shell.echo_json(report.to_dict())
    else:
        shell.echo(report.text(everything).split("\n"))
    sys.exit(0 if report.ok else 1)
