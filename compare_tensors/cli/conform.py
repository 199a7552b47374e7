"""`compare-tensors conform`: its arguments, and nothing else."""

import sys
from typing import Any

import click

from compare_tensors.cli import shell
from compare_tensors.cli.compare import parse_dims, runtime_options
from compare_tensors.cli.shell import PATH

EXAMPLES = """\b
Examples:
  compare-tensors conform --runtime tract                      ONNX's node tests, and our hard cases
  compare-tensors conform --runtime mnn --only 'Reduce*' --all    some operators, with each case that fails
  compare-tensors conform --runtime opencv model.onnx          is it safe for this model's nodes?

Exit code: 0 all cases are right, 1 one is wrong, 2 some did not run or an error.
"""


@click.command(context_settings=shell.CONTEXT, epilog=EXAMPLES, no_args_is_help=True)
@click.argument("model", type=PATH, required=False)
@runtime_options
@click.option("--only", multiple=True, metavar="OPERATOR", help="Try only these operators; a glob. Repeatable.")
@click.option("--exclude", multiple=True, metavar="OPERATOR", help="Leave these operators out. Repeatable.")
@click.option("--precision", metavar="P", help="Judge at fp32, tf32, fp16 or bf16, not at what the runtime shows.")
@click.option("--diagnose/--no-diagnose", default=True, help="Look for the cause of each failure (the default).")
@click.option("--inputs", multiple=True, type=PATH, metavar="[NAME=]FILE", help="MODEL's inputs. Repeatable.")
@click.option("--dim", "dims", multiple=True, metavar="NAME=N", help="A dynamic dimension's size in random inputs.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="The seed of random inputs (0).")
@click.option("--custom-ops", multiple=True, type=PATH, metavar="LIBRARY", help="Load onnxruntime custom operators.")
@click.option("--repro", type=PATH, metavar="DIR", help="Save the model and data of each case that fails.")
@shell.json_option
@shell.all_option
def conform(model: str | None, as_json: bool, everything: bool, **given: Any) -> None:
    """Say which operators a runtime gets wrong, by the ONNX specification.

    With a MODEL, only its nodes are tried: each kind alone, on the model's own values and on hard ones.
    """
    from compare_tensors import api
    from compare_tensors.report import EXIT_CODES

    options = {name: value for name, value in given.items() if value != ()}
    report = api.conform(model=model, **options | {"dims": parse_dims(given["dims"])})
    if as_json:
        shell.echo_json(report.to_dict())
    else:
        shell.echo(report.text(everything).split("\n"))
    sys.exit(EXIT_CODES[report.verdict])
