"""The subcommands of `resize-check`: their arguments, and nothing else."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from compare_tensors.cli import shell
from compare_tensors.cli.compare import parse_dims, runtime_options
from compare_tensors.cli.resize_arguments import parse_settings
from compare_tensors.cli.shell import PATH
from compare_tensors.core.errors import UsageError
from compare_tensors.core.files import check_outputs
from compare_tensors.options import Options, parse_integers
from compare_tensors.report import Report

if TYPE_CHECKING:
    from resize_impl.frameworks.arguments import Argument

_OTHER_NAMES = {
    "pytorch": "torch",
    "ort": "onnxruntime",
    "cv2": "opencv",
    "pil": "pillow",
    "tf": "tensorflow",
    "tf1": "tensorflow1",
}


def _frameworks(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    from resize_impl import FRAMEWORKS

    return [name for name in FRAMEWORKS if name.startswith(typed)]


class _CallCommand(click.Command):
    """Its help ends with the arguments of the framework that --like names, or with the list of frameworks."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from resize_impl import FRAMEWORKS

        super().format_epilog(ctx, formatter)
        if (row := FRAMEWORKS.get(ctx.params.get("like", ""))) is None:
            with formatter.section("Frameworks (`--like NAME --help` lists one's arguments)"):
                formatter.write_dl([(name, f"{row.title}; {row.layout}") for name, row in FRAMEWORKS.items()])
            return
        with formatter.section(f"Arguments of {row.title} ({row.layout})"):
            formatter.write_dl([(argument.name, _argument_help(argument)) for argument in row.arguments])


def _argument_help(argument: "Argument") -> str:
    text = argument.help
    if argument.choices:
        text += f" [{'|'.join(argument.choices)}]"
    if argument.default is not None:
        text += f" (default: {argument.default})"
    return text


def _framework(_: click.Context, __: click.Parameter, name: str) -> str:
    from resize_impl.frameworks import find_framework

    return find_framework(_OTHER_NAMES.get(name.lower(), name)).name


def _command(examples: str, cls: type[click.Command] = click.Command) -> Callable[[Callable[..., None]], click.Command]:
    lines = "".join(f"  resize-check {line}\n" for line in examples.splitlines())
    return click.command(
        context_settings=shell.CONTEXT, epilog=f"\b\nExamples:\n{lines}", no_args_is_help=True, cls=cls
    )


_call_options = shell.with_options(
    click.argument("settings", nargs=-1, metavar="NAME=VALUE..."),
    click.option(
        "--like",
        required=True,
        is_eager=True,
        callback=_framework,
        shell_complete=_frameworks,
        metavar="FRAMEWORK",
        help="Whose resize this is.",
    ),
)


def _parse_shape(text: str) -> tuple[int, ...]:
    return parse_integers(text, "SHAPE")


@_command(
    "run in.npy -o out.npy --like torch mode=bilinear size=64,64\n"
    "run photo.jpg -o small.png --like pillow size=224x224 resample=lanczos\n"
    "run in.bin -o out.json --like onnx mode=cubic scales=1,1,1.5,1.5",
    cls=_CallCommand,
)
@click.argument("source", metavar="INPUT", type=PATH)
@_call_options
@click.option(
    "-o",
    "--output",
    required=True,
    type=PATH,
    metavar="OUT",
    help=".npy, .bin (rten), .json, .pb, .safetensors, .png or .raw.",
)
@shell.describing_options
@click.option("--name", metavar="NAME", help="The tensor to take, if INPUT holds several.")
@shell.json_option
def run(source: str, settings: tuple[str, ...], like: str, output: str, as_json: bool, **reading: str) -> None:
    """Resize INPUT as a framework would, with its own argument names and layout. It need not be installed."""
    from compare_tensors.resizing import running
    from compare_tensors.resizing.sides import TensorFile

    shell.finish(Report(running.run(TensorFile(source, **reading), output, like, parse_settings(settings))), as_json)


@_command(
    "shape 1,3,65,33 --like mxnet mode=odd_scale scale_height=0.5 scale_width=0.5\n"
    "shape 1x3x90x90 --like torch scale_factor=0.7",
    cls=_CallCommand,
)
@click.argument("input_shape", metavar="SHAPE")
@_call_options
@shell.json_option
def shape(input_shape: str, settings: tuple[str, ...], like: str, as_json: bool) -> None:
    """Print the shape that a framework's resize gives an input of SHAPE."""
    from compare_tensors.resizing import running

    shell.finish(Report(running.shape(_parse_shape(input_shape), like, parse_settings(settings))), as_json)


@_command(
    "translate 1,3,224,224 --like torch mode=nearest size=256,256 --to onnxruntime\n"
    "translate 480,640,3 --like pillow size=224,224 resample=bilinear --to torch --dtype uint8",
    cls=_CallCommand,
)
@click.argument("input_shape", metavar="SHAPE")
@_call_options
@click.option(
    "--to",
    required=True,
    callback=_framework,
    shell_complete=_frameworks,
    metavar="FRAMEWORK",
    help="Whose call you want.",
)
@click.option("--dtype", default="float32", metavar="T", help="The input's type (float32).")
@shell.json_option
def translate(input_shape: str, settings: tuple[str, ...], like: str, to: str, dtype: str, as_json: bool) -> None:
    """Find the call in another framework that gives the same values for an input of SHAPE.

    If there is none, give the closest, with its error and the reason, and exit 1.
    """
    from compare_tensors.core.dtypes import parse_dtype
    from compare_tensors.resizing import translating

    found = translating.translate(_parse_shape(input_shape), parse_dtype(dtype), like, parse_settings(settings), to)
    shell.finish(Report(found), as_json)


@_command("audit model.onnx\naudit model.onnx --shape 1,3,513,513\naudit model.onnx --dim height=90 --dim width=120")
@click.argument("model", type=PATH)
@click.option("--shape", "shapes", multiple=True, metavar="[NAME=]1,3,4,4", help="A dynamic input's shape. Repeatable.")
@click.option("--dim", "dims", multiple=True, metavar="NAME=N", help="A dynamic dimension's size. Repeatable.")
@shell.json_option
@shell.picture_options
def audit(
    model: str, shapes: tuple[str, ...], dims: tuple[str, ...], as_json: bool, heatmap: str | None, html: str | None
) -> None:
    """Describe each Resize and Upsample node of an ONNX MODEL, with the torch and TensorFlow calls that it equals.

    Exit 1 if one has a hazard: something on which two correct runtimes may disagree.
    """
    from compare_tensors.resizing import audit as job

    check_outputs([heatmap, html], [model])
    pinned = {text.rpartition("=")[0]: parse_integers(text.rpartition("=")[2], "--shape", 1) for text in shapes}
    shell.finish(Report(job.audit(model, parse_dims(dims), pinned)), as_json, heatmap, html)


@_command("cases suite/\ncases suite/ --constant")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--constant", is_flag=True, help="Make scales, sizes and roi initializers, for static shapes.")
@click.option("--disputed", is_flag=True, help="Add the cases that onnxruntime refuses or computes otherwise.")
@shell.json_option
def cases(folder: str, constant: bool, disputed: bool, as_json: bool) -> None:
    """Write a conformance suite for ONNX Resize to a new or empty DIR, in ONNX's backend-test layout."""
    from compare_tensors.resizing.cases import write_cases

    shell.finish(Report(write_cases(folder, constant, disputed)), as_json)


@_command("grade suite/\ngrade suite/ --outputs results.npz\ngrade suite/ --runtime openvino")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--outputs", type=PATH, metavar="SET", help="A folder or file with an output named for each case.")
@click.option("--onnxruntime", is_flag=True, help="Run the cases in the installed onnxruntime, and grade that.")
@click.option("--provider", metavar="NAME", help="Like --onnxruntime, on this provider.")
@runtime_options
@shell.json_option
@shell.all_option
@shell.picture_options
def grade(folder: str, outputs: str | None, onnxruntime: bool, provider: str | None, **showing: Any) -> None:
    """Grade a runtime's outputs for the suite in DIR: actual.npy, or any other format, in each case's folder.

    With --runtime, the cases are run here. Failures are grouped by cause. A missing output is no pass.
    """
    from compare_tensors.report.findings import worded
    from compare_tensors.resizing import grade as job

    onnxruntime |= provider is not None
    options = Options.parse(**{name: showing.pop(name) for name in list(showing) if name.startswith("runtime")})
    given = {"--outputs": outputs is not None, "--onnxruntime": onnxruntime, "--runtime": options.has_runtime}
    if len(flags := [flag for flag in given if given[flag]]) > 1:
        raise UsageError(f"grade either {flags[0]} or {flags[1]}; leave one out")
    if not options.has_runtime and (options.runtime_option or options.runtime_timeout):
        raise UsageError("--runtime-option and --runtime-timeout need --runtime NAME")
    check_outputs([showing["heatmap"], showing["html"]], [folder, outputs])
    if options.has_runtime:
        from compare_tensors.conformance import resize_suite

        shell.finish(Report(resize_suite.grade(folder, worded, options)), **showing)
    shell.finish(Report(job.grade(folder, worded, outputs, onnxruntime, provider)), **showing)
