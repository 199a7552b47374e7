"""The two commands' entry points. Nothing heavy is imported until the process is set up."""

import gc
import os


def compare_tensors() -> None:
    _start("compare")


def resize_check() -> None:
    _start("resize")


def _start(module: str) -> None:
    # Starting BLAS's threads takes longer than a small comparison, and they would fight ours.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before anything, such as torch's exporter, loads onnxruntime
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    try:
        from importlib import import_module

        from compare_tensors.cli.shell import run
        from compare_tensors.core import forking

        forking.allow()
        command = import_module(f"compare_tensors.cli.{module}").main
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except Exception as error:  # an uncaught one would exit 1, which means "differ"
        os.write(2, f"Error: the installation is broken ({error!r}); install it again\n".encode(errors="replace"))
        raise SystemExit(2) from None
    try:
        run(command)
    finally:
        gc.freeze()  # or the interpreter walks them all on its way out
