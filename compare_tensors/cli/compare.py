"""`compare-tensors`: its arguments, and nothing else."""

from typing import Any

import click

from compare_tensors import __version__
from compare_tensors.cli import shell
from compare_tensors.cli.help import SectionedCommand
from compare_tensors.cli.shell import PATH
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import check_outputs

SUBCOMMANDS = {
    "show": "compare_tensors.cli.show:show",
    "dump": "compare_tensors.cli.dump:dump",
    "conform": "compare_tensors.cli.conform:conform",
    "repair": "compare_tensors.cli.repair:repair",
}
EXAMPLES = """\b
Examples:
  compare-tensors a.bin b.json                        two tensors, in any two formats
  compare-tensors a.npy b.raw --heatmap error.png     raw bytes take the other side's type and shape
  compare-tensors ref.safetensors port/ --common      two sets, paired by name
  compare-tensors model.onnx --runtime openvino       which nodes does that runtime get wrong?
  compare-tensors model.onnx model.tflite             which nodes did the converter get wrong?
  compare-tensors model.onnx dump/                    the same, from the tensors that a run saved
  compare-tensors model.onnx out.npy --inputs in.npy  is this the model's output?
  compare-tensors model.onnx model-fp16.onnx          two models, on seeded random inputs
  compare-tensors conform --runtime tract             which operators does that runtime get wrong?
  compare-tensors show FILE                           what does a file hold?
  compare-tensors dump model.onnx -o dump/            every intermediate, from onnxruntime
  compare-tensors repair a.onnx int8.onnx -o out.onnx the candidate, changed as little as meets a budget

Exit code: 0 match, 1 differ, 2 incomplete or an error.
"""
SECTIONS = {
    "atol": "Say what counts as a match",
    "as_json": "Choose the report",
    "dtype": "Describe a file that does not describe itself",
    "transpose": "Compare a part, or another layout",
    "only": "Compare sets and checkpoints",
    "inputs": "Run a model",
    "runtime": "Run it on another runtime",
    "reference_provider": "Set up onnxruntime",
    "version": "Other",
}

runtime_options: Any = shell.with_options(
    click.option("--runtime", metavar="NAME", help="Run it on onnxruntime, openvino, tract, opencv, mnn or ncnn."),
    click.option("--runtime-option", multiple=True, metavar="KEY=VALUE", help="Pass this to the runtime. Repeatable."),
    click.option("--runtime-command", metavar="CMD", help="Any other runtime: 'CMD {model} {inputs} {outputs}'."),
    click.option("--runtime-timeout", type=float, metavar="SECONDS", help="Take a run that lasts longer for a hang."),
)


def _per_side(name: str, metavar: str, text: str, **settings: Any) -> Any:
    return shell.with_options(
        *(
            click.option(f"--{side}-{name}", metavar=metavar, help=text.format(side), **settings)
            for side in ("reference", "candidate")
        )
    )


@click.command(cls=SectionedCommand, sections=SECTIONS, epilog=EXAMPLES, no_args_is_help=True)
@click.argument("reference", type=PATH, shell_complete=shell.completing(*SUBCOMMANDS))
@click.argument("candidate", type=PATH, required=False)
@click.option("--atol", type=float, metavar="X", help="Allow |c - r| <= atol + rtol * |r|. Given one, the other is 0.")
@click.option("--rtol", type=float, metavar="X", help="See --atol. With neither, rounding passes and faults fail.")
@click.option("--exact", is_flag=True, help="Demand identical values.")
@click.option("--precision", metavar="P", help="The run's arithmetic: fp64, fp32, tf32, fp16, bf16, fp8 or int8.")
@click.option(
    "--baseline", type=PATH, metavar="FILE", help="A trusted run at the candidate's precision, as a yardstick."
)
@click.option("--drift", is_flag=True, help="Accept error without structure up to a deep network's.")
@click.option("--min-cosine", type=float, metavar="X", help="A budget. Given any, they decide in place of the default.")
@click.option("--max-relative-l2", type=float, metavar="X", help="A budget for the error's norm over the reference's.")
@click.option("--max-kl", type=float, metavar="X", help="A budget for the mean KL divergence along --class-axis (-1).")
@shell.json_option
@shell.all_option
@shell.picture_options
@click.option("--errors", type=PATH, metavar="OUT.npy", help="Save candidate minus reference (.npz for a set).")
@click.option("--class-axis", type=int, metavar="N", help="Say whether the prediction along this axis changes.")
@click.option("--diagnose/--no-diagnose", default=True, help="Look for the cause of a difference (the default).")
@click.option("--repro", type=PATH, metavar="DIR", help="Save a minimal model and its data for each culprit.")
@shell.describing_options
@_per_side("dtype", "T", "--dtype for the {} alone.")
@_per_side("shape", "1,3,4,4", "--shape for the {} alone.")
@click.option("--transpose", metavar="0,3,1,2", help="Permute the candidate's axes first, as numpy.transpose does.")
@click.option("--slice", metavar="0,:128", help="Compare only this part of each tensor.")
@click.option("--mask", type=PATH, metavar="FILE", help="Compare only where this tensor is 1.")
@click.option("--only", multiple=True, metavar="GLOB", help="Compare only these names. Repeatable.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave these names out. Repeatable.")
@click.option("--common", is_flag=True, help="Compare what two sets share, and let the rest pass.")
@click.option("--names", multiple=True, metavar="R=C|FILE", help="Pair these names (* is a wildcard), or auto.")
@click.option("--explain", multiple=True, metavar="GLOB", help="Look for the cause in these members of a set too.")
@click.option("--scheduler", metavar="ADDRESS", help="Spread two sets over a Dask cluster.")
@click.option("--inputs", multiple=True, type=PATH, metavar="[NAME=]FILE", help="A model's inputs. Repeatable.")
@click.option("--graph", type=PATH, metavar="MODEL.onnx", help="The model behind two dumps.")
@click.option("--dim", "dims", multiple=True, metavar="NAME=N", help="A dynamic dimension's size in random inputs.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="The seed of random inputs (0).")
@click.option("--trust", is_flag=True, help="Load a .pt2 even though it could run code.")
@runtime_options
@_per_side("provider", "NAME", "The onnxruntime provider that runs the {}.")
@_per_side("optimization", "LEVEL", "Optimise the {}: none, basic, extended or all.")
@click.option("--custom-ops", multiple=True, type=PATH, metavar="LIBRARY", help="Load onnxruntime custom operators.")
@click.version_option(__version__, prog_name="compare-tensors")
def compare(
    reference: str,
    candidate: str | None,
    as_json: bool,
    everything: bool,
    heatmap: str | None,
    html: str | None,
    errors: str | None,
    **given: Any,
) -> None:
    """Say whether CANDIDATE agrees with REFERENCE and, if not, where they part and why.

    Each is a tensor file, a set of them (npz, safetensors, JSON, a folder, ...), an ONNX model, a torch .pt2,
    or a converted model (.tflite, .xml, .param, .mnn, .ort).
    """
    from compare_tensors import api

    if candidate is None and given["runtime"] is None and given["runtime_command"] is None:
        raise click.UsageError("Missing argument 'CANDIDATE'.")
    options = {name: value for name, value in given.items() if value != ()}
    options["dims"] = parse_dims(given["dims"])
    check_outputs([heatmap, html, errors, given["repro"]], api.sources_of(reference, candidate, options))
    shell.finish(api.compare(reference, candidate, **options), as_json, heatmap, html, everything, errors)


def parse_dims(settings: tuple[str, ...]) -> dict[str, int]:
    dims = {}
    for setting in settings:
        name, _, size = setting.rpartition("=")
        if not (name and size.isdecimal()):
            raise UsageError(f"--dim takes NAME=SIZE, such as batch=2, not {setting!r}")
        dims[name] = int(size)
    return dims


main = shell.DefaultGroup(compare, SUBCOMMANDS)
