"""Spreading a set's members over a Dask cluster. Workers read the files; only names and results travel."""

import logging
import os
import time
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from compare_tensors import readers
from compare_tensors.core import progress
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.tensor import TensorSet
from compare_tensors.locate.checkpoints.links import Conversion, aligned
from compare_tensors.locate.checkpoints.settings import without_extras
from compare_tensors.locate.members import Members, Outcome, Worker
from compare_tensors.match.names import Names
from compare_tensors.options import Options
from compare_tensors.results import Unchecked
from compare_tensors.version import __version__

CONNECT_SECONDS = 3
NO_WORKER_SECONDS = 10
MOST_TASKS = 256
INDEX = ".index.json"
SHARED = "every worker must see the files at the same absolute path"


@dataclass(frozen=True)
class Job:
    token: str  # new for each run, so that no worker answers from an earlier one's files
    version: str
    paths: tuple[str, ...]
    stamps: tuple[int | None, ...]
    options: Options = field(compare=False)
    conversion: Conversion | None = field(compare=False)


@contextmanager
def cluster_worker(members: Members, labels: Sequence[str], conversion: Conversion | None) -> Iterator[Worker]:
    address = members.options.scheduler
    sides = [members.reference, members.candidate, *([members.baseline.side] if members.baseline else [])]
    if not all(side.origin.path for side in sides):
        raise UsageError("--scheduler needs two sets on a shared file system; leave it out for values in memory")
    try:
        from distributed import Client
    except ImportError:
        raise UsageError('--scheduler needs Dask; in the project\'s folder, run: pip install ".[cluster]"') from None
    paths = tuple(map(os.path.abspath, [*labels, *([members.baseline.label] if members.baseline else [])]))
    options = replace(members.options, baseline=paths[2]) if members.baseline else members.options
    job = Job(uuid.uuid4().hex, __version__, paths, tuple(map(_stamp, paths)), options, conversion)
    with _quiet(logging.getLogger("distributed")):
        try:
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(f"no Dask scheduler answers at {address}; start one with `dask scheduler`") from error
        with client:
            yield partial(_spread, client, job, members)


@contextmanager
def _quiet(logger: logging.Logger) -> Iterator[None]:
    """Dask logs tracebacks for what we report in a sentence."""
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _spread(client: Any, job: Job, members: Members, pairs: Sequence[Names], explained: bool) -> list[Outcome]:
    step = len(pairs) // MOST_TASKS + 1
    batches = [pairs[start : start + step] for start in range(0, len(pairs), step)]
    try:
        futures = client.map(partial(_work, job, explained), batches, pure=False)
        outcomes = [outcome for batch in _gathered(client, futures) for outcome in batch]
    except UsageError:
        raise
    except Exception as error:  # whatever the cluster did, there is no verdict
        raise UsageError(
            f"the cluster at {job.options.scheduler} failed ({type(error).__name__}: {str(error)[:200]}); "
            "check that it is up, and that its workers have this version of compare-tensors"
        ) from error
    return [_confirmed(outcome, names, members) for outcome, names in zip(outcomes, pairs, strict=True)]


def _gathered(client: Any, futures: list[Any]) -> list[list[Outcome]]:
    """Each result is fetched as it appears, and a cluster with no workers is not waited on for ever."""
    results: dict[int, list[Outcome]] = {}
    last_sign_of_life, patience = time.monotonic(), 1
    with progress.track("Comparing", len(futures)) as advance:
        while len(results) < len(futures):
            ready = [at for at, future in enumerate(futures) if at not in results and future.done()]
            for at in ready:
                try:
                    results[at] = futures[at].result(timeout=patience)
                    advance(1)
                except TimeoutError:  # its worker stopped and the scheduler runs it again, or the network is slow
                    patience += 1
                    break
            if client.status != "running":
                raise OSError("the connection to the scheduler was lost")
            if client.nthreads():
                last_sign_of_life = time.monotonic()
            elif time.monotonic() - last_sign_of_life > NO_WORKER_SECONDS:
                raise UsageError("the Dask scheduler has no workers; start some with `dask worker ADDRESS`")
            time.sleep(0 if ready else 0.02)
    return [results[at] for at in range(len(futures))]


def _confirmed(outcome: Outcome, names: Names, members: Members) -> Outcome:
    """A member that a worker could not read is the member's fault only if it cannot be read here either."""
    if not isinstance(outcome, Unchecked):
        return outcome
    local = members.outcome(names, explained=False)
    if not isinstance(local, Unchecked):
        raise UsageError(f"a worker cannot read {outcome.reason}; {SHARED}")
    return local


def _work(job: Job, explained: bool, pairs: Sequence[Names]) -> list[Outcome]:
    members = _opened(job)
    for ours, theirs in pairs:
        if ours not in members.reference or theirs not in members.candidate:
            raise UsageError(f"a worker does not find {ours!r} in {' and '.join(job.paths)}; {SHARED}")
    return members.outcomes(pairs, explained)


@lru_cache(1)
def _opened(job: Job) -> Members:
    if job.version != __version__:
        raise UsageError(f"a worker has compare-tensors {__version__}; install {job.version} on every worker")
    for path, stamp in zip(job.paths, job.stamps, strict=True):
        if (seen := _stamp(path)) != stamp:
            raise UsageError(f"{path}: a worker sees {'no such' if seen is None else 'another'} file there; {SHARED}")
    try:
        reference, candidate = readers.open_pair(job.paths[0], job.paths[1], job.options)
    except ReadError as error:
        raise UsageError(f"a worker cannot read {error}; {SHARED}") from None
    assert isinstance(reference, TensorSet) and isinstance(candidate, TensorSet)
    if job.conversion is not None:
        reference, candidate = aligned(job.conversion, *without_extras(reference, candidate))
    return Members.of(reference, candidate, replace(job.options, scheduler=None))


def _stamp(path: str) -> int | None:
    """A digest of the names, sizes and times of a side's files: a worker's own copy of them may be out of date."""
    side = Path(path)
    if not side.exists():
        return None
    # Writing over a member changes neither its folder's time nor its index's.
    shards = side.parent.glob("*" + Path(path.removesuffix(INDEX)).suffix) if path.endswith(INDEX) else ()
    members = side.rglob("*") if side.is_dir() else shards
    files = sorted((str(file), file.stat()) for file in (side, *members) if file.is_file())
    return zlib.crc32(repr([(name, status.st_size, int(status.st_mtime)) for name, status in files]).encode())
