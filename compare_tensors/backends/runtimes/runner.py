"""Running models on another runtime, in a child process that is started again after a crash."""

import os
import pickle
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx

from compare_tensors.backends.runtime import Values
from compare_tensors.backends.runtimes.driver import Contents, Driver, Job, Refused, RunFailure, save_model
from compare_tensors.backends.runtimes.process import Process
from compare_tensors.core.errors import UsageError
from compare_tensors.core.wording import printable
from compare_tensors.model.model import load_model
from compare_tensors.model.network import Declared, declared

START_SECONDS = 120  # for importing the library
BASE_SECONDS = 60  # the default limit of a run,
SECONDS_PER_BYTE = 2e-6  # and what each byte of the model adds to it


class Runner:
    """A context manager, for one thread. The child starts at once, and imports its library while we go on."""

    def __init__(self, name: str, open_driver: Callable[[], Driver], seconds: float | None = None) -> None:
        self.name, self.open_driver, self.seconds = name, open_driver, seconds
        self.compilations = 0
        self.remarks: dict[str, Any] = {}  # the driver's, on the last run
        self._version: str | None = None
        self._pickled = _pickled(open_driver)
        self._folder = Path(tempfile.mkdtemp(prefix="compare-tensors-"))
        self._processes: list[Process] = []  # at most one
        self.close = weakref.finalize(self, _clean_up, self._processes, self._folder, os.getpid())
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def version(self) -> str:
        """Empty for a function or a command. Raises UsageError if the runtime does not start."""
        if self._version is None:
            self._ready()
        return self._version or ""

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}".strip()

    def run(
        self,
        model: onnx.ModelProto | Path,
        feeds: Values,
        like: Mapping[str, Any] | None = None,
        seconds: float | None = None,
    ) -> Values:
        """Compile and run. Gives the outputs that the runtime gave, by name, or raises Refused, Crashed or Hung.

        `like` holds arrays with the types and shapes that the outputs should have, where the model does not say.
        They describe a command's raw files, and restore what a runtime cannot hold, such as ncnn's batch axis.
        """
        graph = (load_model(model).proto if isinstance(model, Path) else model).graph
        outputs = {value.name: declared(value) for value in graph.output}
        for name, values in (like or {}).items():
            if name in outputs and isinstance(values, np.ndarray):
                outputs[name] = Declared(values.dtype, values.shape)
        ordered = {value.name: feeds[value.name] for value in graph.input if value.name in feeds}
        return self._job("run", model, ordered, outputs, seconds)

    def contents(self, path: Path) -> Contents:
        """Of a file in the runtime's own format. Raises RunFailure."""
        return self._ask("contents", path.absolute(), self._limit(path))

    def run_converted(self, path: Path, feeds: Values, outputs: Mapping[str, Declared]) -> Values:
        return self._job("run_converted", path, feeds, outputs, None)

    def _job(
        self,
        method: str,
        model: onnx.ModelProto | Path,
        feeds: Values,
        outputs: Mapping[str, Declared],
        seconds: float | None,
    ) -> Values:
        self.compilations += 1
        with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as folder:
            path = model.absolute() if isinstance(model, Path) else save_model(model, Path(folder, "model.onnx"))
            job = Job(path, feeds, outputs, Path(folder, "work"))
            job.folder.mkdir()
            given = self._ask(method, job, seconds or self._limit(path))
        given = {name: given[name] for name in outputs if given.get(name) is not None}
        if not given:
            raise Refused("it gave none of the outputs")
        return given

    def _limit(self, path: Path) -> float:
        weights = [path, *(each for each in path.parent.iterdir() if each.name.startswith(f"{path.stem}."))]
        size = sum(each.stat().st_size for each in set(weights) if each.is_file())
        return self.seconds or round(BASE_SECONDS + SECONDS_PER_BYTE * size)

    def _ask(self, method: str, argument: object, seconds: float) -> Any:
        process = self._ready()
        process.forget_log()
        try:
            process.send(pickle.dumps((method, argument, seconds), pickle.HIGHEST_PROTOCOL))
            answer, self.remarks = process.receive(seconds)
        except RunFailure as failure:
            raise type(failure)(re.sub(rf"{re.escape(str(self._folder))}/\w+/(work/)?", "", str(failure))) from None
        except KeyboardInterrupt:
            process.end()
            raise
        return answer

    def _start(self) -> None:
        self._processes[:] = [Process(self._pickled or self.open_driver, self._folder)]
        self._has_answered = False

    def _ready(self) -> Process:
        if not self._processes[0].is_running:
            self._start()
        if not self._has_answered:
            try:
                self._version = self._processes[0].receive(START_SECONDS)
            except (RunFailure, UsageError) as error:
                self._processes[0].end()
                if isinstance(error, UsageError):
                    raise
                if self._pickled and getattr(self.open_driver, "may_fork", False):  # it cannot be made again there
                    self._pickled = None
                    return self._ready()
                raise UsageError(f"{self.name} does not start ({printable(str(error))}); install it again") from None
            self._has_answered = True
        return self._processes[0]


def _pickled(open_driver: Callable[[], Driver]) -> bytes | None:
    """None for a user's function that holds a connection, a lock or the like."""
    with suppress(Exception):
        return pickle.dumps(open_driver)
    return None


def _clean_up(processes: list[Process], folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        for process in processes:
            process.end()
        shutil.rmtree(folder, ignore_errors=True)
