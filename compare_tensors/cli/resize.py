"""`resize-check` with no subcommand: check a mode, or name or explain the resize between two files."""

from typing import Any

import click

from compare_tensors import __version__
from compare_tensors.cli import shell
from compare_tensors.cli.resize_arguments import Decorator, choice_completion, choice_option, numbers_option
from compare_tensors.cli.shell import PATH
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import check_outputs
from compare_tensors.options import Options
from compare_tensors.results import Comparison

SUBCOMMANDS = {
    name: f"compare_tensors.cli.resize_commands:{name}"
    for name in ("run", "shape", "translate", "audit", "cases", "grade")
}
GRID = "coordinate_transformation_mode"
EXAMPLES = """\b
Examples:
  resize-check in.npy out.npy                            which resize turned one into the other?
  resize-check in.bin out.json --mode half_pixel         is it this one? If not, what went wrong?
  resize-check --mode pytorch_half_pixel                 a mode's formula, checked against real runtimes

\b
Other jobs, each with its own --help:
  resize-check run in.npy -o out.npy --like torch mode=bilinear size=64,64
  resize-check shape 1,3,65,33 --like mxnet mode=odd_scale scale_height=0.5 scale_width=0.5
  resize-check translate 1,3,224,224 --like torch mode=nearest size=256,256 --to onnxruntime
  resize-check audit model.onnx                          each Resize node, and its hazards
  resize-check cases suite/                              conformance cases for your own runtime
  resize-check grade suite/                              its outputs, with failures grouped by cause

\b
Modes: half_pixel, half_pixel_symmetric, pytorch_half_pixel, align_corners, asymmetric,
tf_half_pixel_for_nn, tf_crop_and_resize.

Exit code: 0 match, 1 differ, 2 incomplete or an error.
"""


def _per_file(name: str, metavar: str, text: str) -> Decorator:
    return shell.with_options(
        *(
            click.option(f"--{role}-{name}", metavar=metavar, help=text.format(role.upper()))
            for role in ("input", "output")
        )
    )


def _numbers(flag: str, metavar: str, text: str) -> Decorator:
    return click.option(flag, metavar=metavar, callback=numbers_option, help=text)


@click.command(epilog=EXAMPLES, no_args_is_help=True)
@click.argument("files", nargs=-1, type=PATH, metavar="[INPUT OUTPUT]", shell_complete=shell.completing(*SUBCOMMANDS))
@click.option(
    "--mode",
    GRID,
    metavar="M",
    callback=choice_option(GRID),
    shell_complete=choice_completion(GRID),
    help="The coordinate mode, as ONNX names it.",
)
@click.option(
    "--interp",
    "mode",
    metavar="KERNEL",
    callback=choice_option("mode"),
    shell_complete=choice_completion("mode"),
    help="nearest, linear or cubic. Left out, any.",
)
@_numbers("--scales", "1,1,2,2", "The scales that were asked for. Left out, the sizes are OUTPUT's.")
@_numbers("--sizes", "1,3,64,64", "The sizes that were asked for.")
@_numbers("--axes", "2,3", "The axes that --scales, --sizes and --roi refer to.")
@_numbers("--roi", "STARTS,ENDS", "The region of tf_crop_and_resize.")
@click.option("--extrapolation-value", type=float, metavar="X", help="The value outside that region (0).")
@click.option(
    "--nearest-mode",
    metavar="RULE",
    callback=choice_option("nearest_mode"),
    help="round_prefer_floor (the default), round_prefer_ceil, floor or ceil.",
)
@click.option("--antialias/--no-antialias", default=None, help="Whether the kernel widens when shrinking.")
@click.option("--cubic-coeff-a", type=float, metavar="A", help="The cubic kernel's parameter (-0.75).")
@click.option("--exclude-outside", is_flag=True, default=None, help="Taps outside the input are dropped.")
@click.option("--atol", type=float, metavar="X", help="The error to allow a stated resize (1e-4 of the largest input).")
@click.option(
    "--probe", type=PATH, metavar="OUT.npy", help="If INPUT cannot tell conventions apart, save one that can."
)
@shell.json_option
@shell.all_option
@shell.picture_options
@shell.describing_options
@_per_file("dtype", "T", "--dtype for {} alone.")
@_per_file("shape", "1,3,4,4", "--shape for {} alone.")
@_per_file("name", "NAME", "The tensor to take, if {} holds several.")
@click.option("--provider", metavar="NAME", help="With no files: the onnxruntime provider to check.")
@click.option("--no-torch", is_flag=True, default=None, help="With no files: leave torch out, to save loading it.")
@click.version_option(__version__, prog_name="resize-check")
def check(
    files: tuple[str, ...], as_json: bool, everything: bool, heatmap: str | None, html: str | None, **options: Any
) -> None:
    """Say which resize turned INPUT into OUTPUT or, given --mode, whether that one did and what went wrong.

    With --mode and no files, check that mode: our engine against the real onnxruntime, and torch if it is installed.
    """
    from compare_tensors.report import Report

    given = {name: value for name, value in options.items() if value is not None}
    check_outputs([heatmap, html, given.get("probe")], files)
    comparison = _check_files(files, given) if files else _check_mode(given)
    shell.finish(Report(comparison), as_json, heatmap, html, everything)


def _check_mode(given: dict[str, Any]) -> Comparison:
    if GRID not in given:
        raise UsageError("give INPUT and OUTPUT, or a --mode to check; see --help")
    if unused := sorted(given.keys() - {GRID, "mode", "provider", "no_torch"}):
        raise UsageError(f"--{unused[0].replace('_', '-')} describes two files; give INPUT and OUTPUT, or leave it out")
    from compare_tensors.resizing.modes import check_mode

    return check_mode(given[GRID], given.get("mode"), given.get("provider"), torch=not given.get("no_torch"))


def _check_files(files: tuple[str, ...], given: dict[str, Any]) -> Comparison:
    if len(files) != 2:
        raise UsageError(_miscounted(files))
    if unused := sorted(given.keys() & {"provider", "no_torch"}):
        raise UsageError(f"--{unused[0].replace('_', '-')} is for checking a --mode with no files; leave it out")
    from compare_tensors.resizing.pair import check_pair
    from compare_tensors.resizing.pair_files import PairRequest
    from compare_tensors.resizing.sides import TensorFile

    def described(path: str, role: str) -> TensorFile:
        dtype, shape, name = (given.pop(f"{role}_{fact}", None) for fact in ("dtype", "shape", "name"))
        return TensorFile(path, dtype, shape, name, f"--{role}-")

    source, result = described(files[0], "input"), described(files[1], "output")
    reading = {name: given.pop(name, None) for name in ("dtype", "shape", "atol", "probe")}
    Options.parse(atol=reading["atol"])
    return check_pair(PairRequest(source, result, given, **reading))


def _miscounted(files: tuple[str, ...]) -> str:
    import difflib

    if nearest := difflib.get_close_matches(files[0], SUBCOMMANDS, 1):
        return f"give two files, or a subcommand as the first word; did you mean `resize-check {nearest[0]}`?"
    if files[0].lower().endswith(".onnx"):
        return "for a model, use `resize-check audit MODEL.onnx`; otherwise give two files, INPUT and OUTPUT"
    return f"give two files, INPUT and OUTPUT, not {len(files)}; a list such as --scales 1,1,2,2 takes no spaces"


main = shell.DefaultGroup(check, SUBCOMMANDS)
