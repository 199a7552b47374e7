"""What the commands share: exit codes, errors without tracebacks, and writing a report out."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from compare_tensors.core import progress
from compare_tensors.core.errors import INTERRUPTED, TROUBLE, UsageError
from compare_tensors.core.wording import printable

if TYPE_CHECKING:
    from compare_tensors.report import Report

ECHO_SECONDS = 1.0  # `timeout` and a closing terminal signal twice, and the second must not break off the clean-up
COLOURS = {"MATCH": "green", "DIFFER": "red", "INCOMPLETE": "yellow"}
CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
PATH = click.Path(readable=False)  # the readers word their own errors

Command = TypeVar("Command", bound=Callable[..., Any])


class DefaultGroup(click.Group):
    """A group that runs its `default` command when the first word names none, and imports the `lazy` ones on use."""

    def __init__(self, default: click.Command, lazy: dict[str, str] | None = None, **settings: Any) -> None:
        super().__init__(context_settings=CONTEXT, **settings)
        self.default, self.lazy = default, lazy or {}

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.lazy:
            return super().get_command(ctx, cmd_name)
        from importlib import import_module

        module, _, attribute = self.lazy[cmd_name].partition(":")
        return getattr(import_module(module), attribute)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *self.lazy]

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: object
    ) -> click.Context:
        if args and (args[0] in self.commands or args[0] in self.lazy):
            return super().make_context(info_name, args, parent, **extra)
        return self.default.make_context(info_name, args, parent, **CONTEXT, **extra)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx) if ctx.command is self else self.default.invoke(ctx)
        except (EOFError, BrokenPipeError) as error:  # click would take these for Ctrl-C and for exit 1
            raise RuntimeError(repr(error)) from error


def completing(*subcommands: str) -> Callable[[click.Context, click.Parameter, str], list[Any]]:
    """Shell completion for a first argument that is a file or a subcommand."""

    def complete(_: click.Context, __: click.Parameter, typed: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        names = [name for name in subcommands if typed and name.startswith(typed)]
        is_file = any(entry.startswith(typed) for entry in os.listdir())
        return [*map(CompletionItem, names)] if names and not is_file else [CompletionItem(typed, type="file")]

    return complete


def with_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


json_option = click.option("--json", "as_json", is_flag=True, help="Print the whole report as JSON, and nothing else.")
all_option = click.option("--all", "everything", is_flag=True, help="List everything, not just one screen.")
picture_options: Callable[[Any], Any] = with_options(
    click.option("--heatmap", type=PATH, metavar="OUT.png", help="Save a picture of where the error is."),
    click.option("--html", type=PATH, metavar="OUT.html", help="Save a page that works offline."),
)
describing_options: Callable[[Any], Any] = with_options(
    click.option("--dtype", metavar="T", help="The type of a raw file: float32, bf16, int64, ..."),
    click.option("--shape", metavar="1,3,4,4", help="The shape of a file that records none."),
)


def echo(lines: Sequence[str]) -> None:
    """Print lines, with the verdict in colour on a terminal. A reader who has left does not change the exit code."""
    first, *rest = [printable(line) for line in lines] or [""]
    word, colon, tail = first.partition(":")
    if word in COLOURS and not os.environ.get("NO_COLOR"):
        first = click.style(word, fg=COLOURS[word], bold=True) + colon + tail
    _print("\n".join([first, *rest]))


def echo_json(data: object) -> None:
    import orjson

    _print(orjson.dumps(data, option=orjson.OPT_INDENT_2))


def _print(message: str | bytes) -> None:
    try:
        click.echo(message)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        if not isinstance(error, BrokenPipeError):
            raise UsageError(f"the report cannot be written to stdout ({error.strerror})") from error


def finish(
    report: "Report",
    as_json: bool,
    heatmap: str | None = None,
    html: str | None = None,
    everything: bool = False,
    errors: str | None = None,
) -> NoReturn:
    """Save what was asked for, print the report, and exit with its verdict's code."""
    from compare_tensors.report import EXIT_CODES

    for path, save in ((errors, report.save_errors), (heatmap, report.save_heatmap), (html, report.save_html)):
        if path is not None:
            save(path)
    if as_json:
        echo_json(report.to_dict())
    else:
        echo(report.text(everything).split("\n"))
    sys.exit(EXIT_CODES[report.verdict])


def run(command: click.Command) -> NoReturn:
    """Run a command as the whole process. Exit 0 and 1 are verdicts, so nothing that goes wrong may end in either."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    _unwind_on_signals()
    progress.enable()
    try:
        sys.exit(command.main(standalone_mode=False) or 0)
    except (KeyboardInterrupt, click.Abort):
        _fail("interrupted", INTERRUPTED)
    except click.ClickException as error:
        error.show()
        sys.exit(TROUBLE)
    except MemoryError:
        _fail("out of memory; narrow the work with --only or --slice, or use a larger machine")
    except Exception as error:
        resize = sys.modules.get("resize_impl")
        foreseen = isinstance(error, (UsageError, getattr(resize, "ResizeError", UsageError)))
        _fail(str(error) if foreseen else _unexpected(error))


def _unwind_on_signals() -> None:
    """As on Ctrl-C, so that temporary files and partial outputs are removed."""
    last = -ECHO_SECONDS

    def unwind(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last >= ECHO_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
            signal.signal(number, unwind)


def _unexpected(error: BaseException) -> str:
    if os.environ.get("COMPARE_TENSORS_DEBUG"):
        sys.excepthook(type(error), error, error.__traceback__)
    return (
        f"internal error, so there is no verdict ({type(error).__name__}: {str(error)[:300]}). "
        "Please report it; COMPARE_TENSORS_DEBUG=1 shows where it happened."
    )


def _fail(message: str, code: int = TROUBLE) -> NoReturn:
    with contextlib.suppress(OSError):
        click.echo(f"Error: {printable(message)}", err=True)
    sys.exit(code)
