"""`compare-tensors dump`: every intermediate of a model, from onnxruntime."""

import sys
from typing import Any

import click

from compare_tensors.cli import shell
from compare_tensors.cli.compare import parse_dims
from compare_tensors.core.files import check_outputs
from compare_tensors.core.wording import counted, number


@click.command(context_settings=shell.CONTEXT)
@click.argument("model", type=shell.PATH)
@click.option("-o", "--output", required=True, type=shell.PATH, metavar="OUT", help="A new folder, or a new .npz.")
@click.option("--inputs", multiple=True, type=shell.PATH, metavar="[NAME=]FILE", help="The model's inputs. Repeatable.")
@click.option("--dim", "dims", multiple=True, metavar="NAME=N", help="A dynamic dimension's size in random inputs.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="The seed of random inputs (0).")
@click.option("--only", multiple=True, metavar="GLOB", help="Write only these tensors, and the inputs. Repeatable.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave these tensors out. Repeatable.")
@click.option("--provider", "reference_provider", metavar="NAME", help="The onnxruntime provider to run it on.")
@click.option("--custom-ops", multiple=True, type=shell.PATH, metavar="LIBRARY", help="Load custom operators.")
def dump(model: str, output: str, **given: Any) -> None:
    """Write every tensor of an ONNX MODEL's run, with the inputs used, in order and under their true names."""
    from compare_tensors.api import sources_of
    from compare_tensors.locate.graph.dumping import dump_model
    from compare_tensors.options import Options

    options = {name: value for name, value in given.items() if value != ()} | {"dims": parse_dims(given["dims"])}
    check_outputs([output], sources_of(model, None, options))
    done = dump_model(model, output, Options.parse(**options))
    wrote = "Wrote" if done.is_complete else "INCOMPLETE: wrote"
    head = f"{wrote} {counted(done.tensors, 'tensor')} ({number(done.size / 1e6)} MB) to {output}"
    shell.echo([head, *(f"  {note}" for note in done.notes)])
    sys.exit(0 if done.is_complete else shell.TROUBLE)
