"""A user's command as a runtime: `CMD {model} {inputs} {outputs}`."""

import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compare_tensors import readers
from compare_tensors.backends.runtimes.driver import Crashed, Driver, Job, Refused
from compare_tensors.backends.runtimes.process import ending
from compare_tensors.core.errors import UsageError
from compare_tensors.core.tensor import ArrayTensor, Tensor
from compare_tensors.core.wording import printable
from compare_tensors.model.network import Declared

PLACES = ("model", "inputs", "outputs")
SHELL_SIGNAL = 128  # a wrapper script exits with this plus the signal that ended its program
FATAL_SIGNALS = (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGKILL, signal.SIGSEGV)


def split_command(command: str | Sequence[str]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    except ValueError as error:
        raise UsageError(f"--runtime-command cannot be split into words ({error}); check its quotes") from None
    for place in PLACES:
        if not any(f"{{{place}}}" in word for word in words):
            raise UsageError(f"--runtime-command lacks {{{place}}}; write it as 'CMD {{model}} {{inputs}} {{outputs}}'")
    if shutil.which(words[0]) is None:
        raise UsageError(f"--runtime-command: {printable(words[0])} is no program that can be run; check its path")
    return words


class Command(Driver):
    def __init__(self, words: Sequence[str]) -> None:
        super().__init__({})
        self.words = words
        self.rounded: dict[str, dict[str, int | None]] = {}

    def remarks(self) -> dict[str, Any]:
        return {"rounded": self.rounded}

    def run(self, job: Job) -> dict[str, Any]:
        inputs, outputs, log = (job.folder / name for name in ("inputs", "outputs", "log"))
        inputs.mkdir()
        outputs.mkdir()
        for position, values in enumerate(job.feeds.values()):
            np.save(inputs / f"input_{position}.npy", values, allow_pickle=False)
        places = dict(zip(PLACES, map(str, (job.path, inputs, outputs)), strict=True))
        words = [re.sub(r"\{(model|inputs|outputs)\}", lambda found: places[found[1]], word) for word in self.words]
        with open(log, "wb") as file:
            status = subprocess.call(words, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        if status:
            raise (Crashed if status < 0 or status - SHELL_SIGNAL in FATAL_SIGNALS else Refused)(ending(status, log))
        files = {path.name.partition(".")[0]: path for path in sorted(outputs.iterdir())}
        wanted = {name: files.get(f"output_{position}") for position, name in enumerate(job.outputs)}
        if not any(wanted.values()):
            raise Refused("it ended well, but wrote no output_0 to the folder {outputs}")
        given = {name: _read(path, job.outputs[name]) for name, path in wanted.items() if path}
        for name, tensor in given.items():
            self.rounded[name] = {"decimals": tensor.origin.decimals, "significant": tensor.origin.significant}
        return {name: tensor.array() for name, tensor in given.items()}


def _read(path: Path, expected: Declared) -> Tensor:
    """A file that records no type or shape takes the expected one."""
    try:
        side = readers.open_side(path)
        if not isinstance(side, Tensor):
            if len(side) != 1:
                raise Refused(f"its {path.name} holds {len(side)} tensors, not one")
            (side,) = side.values()
        if expected.dtype is not None and expected.lengths is not None:
            side = readers.reconcile(ArrayTensor(np.zeros(expected.lengths, expected.dtype)), side)[1]
        tensor = readers.settle(side)
        return ArrayTensor(np.array(tensor.array()), tensor.origin)
    except UsageError as error:
        reason, _, advice = str(error).replace(f"{path.parent}/", "").partition("; ")
        is_for_flags = "--" in advice  # which describe no file of a command
        raise Refused(f"{reason}; {'write it as .npy' if is_for_flags or not advice else advice}") from None
