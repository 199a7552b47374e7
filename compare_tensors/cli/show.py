"""`compare-tensors show`: its arguments, and nothing else."""

import sys

import click

from compare_tensors.cli import shell

EXAMPLES = """\b
Examples:
  compare-tensors show dump/ --only 'encoder.*'
  compare-tensors show out.raw --dtype fp16 --shape 1,3,224,224
  compare-tensors show model.onnx                     its initializers

Exit code: 0, or 2 if the file or any tensor in it cannot be read.
"""


@click.command(epilog=EXAMPLES, no_args_is_help=True)
@click.argument("file", type=shell.PATH)
@shell.describing_options
@click.option("--only", multiple=True, metavar="GLOB", help="Show only these names. Repeatable.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave these names out. Repeatable.")
@shell.json_option
@shell.all_option
def show(file: str, as_json: bool, everything: bool, **given: object) -> None:
    """List what FILE holds: its format, and each tensor's name, shape, dtype, range, NaNs and infinities."""
    from compare_tensors import readers
    from compare_tensors.options import Options
    from compare_tensors.report import contents

    options = Options.parse(**given)
    found = contents.survey(file, readers.open_side(file, options.dtype, options.shape), options)
    if as_json:
        shell.echo_json(contents.to_dict(found))
    else:
        shell.echo(contents.lines(found, everything))
    sys.exit(shell.TROUBLE if any(entry.error for entry in found.tensors) else 0)
