"""--scheduler, on a real cluster of worker processes on loopback."""

import json
import os
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, LocalCluster
from safetensors.numpy import save_file

import compare_tensors as ct
from compare_tensors.locate import cluster as cluster_module
from tests.sets.decoders import converted, decoder, write_gguf

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def client():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def sides(tmp_path):
    rng = np.random.default_rng(0)
    reference = {f"layer{i}.weight": rng.standard_normal((64, 64), "f4") for i in range(40)}
    save_file(reference, tmp_path / "r.safetensors")
    (tmp_path / "c").mkdir()
    for name, values in (reference | {"layer7.weight": reference["layer7.weight"].T, "extra": np.ones(3)}).items():
        np.save(tmp_path / "c" / f"{name}.npy", values)
    os.truncate(tmp_path / "c/layer9.weight.npy", 500)
    return tmp_path / "r.safetensors", tmp_path / "c"


def test_the_report_equals_the_local_one(run, client, sides):
    argv = "compare-tensors", "r.safetensors", "c", "--json"
    local, spread = run(*argv, code=1), run(*argv, "--scheduler", client.scheduler.address, code=1)
    assert spread.stdout == local.stdout and not spread.stderr
    assert json.loads(spread.stdout)["tensors"][7]["findings"][0]["cause"] == "axis-order"
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 40


def test_workers_apply_the_rules_of_a_conversion(client, tmp_path):
    save_file(weights := decoder(), tmp_path / "hf.safetensors")
    sides = tmp_path / "hf.safetensors", write_gguf(tmp_path / "model.gguf", converted(weights))
    spread = ct.compare(*sides, scheduler=client.scheduler.address)
    assert spread.ok and spread.to_dict() == ct.compare(*sides).to_dict()


def test_it_survives_a_stopped_worker(client, sides, tmp_path):
    marker = tmp_path / "busy"

    def stall():
        from compare_tensors.locate.members import Members

        Members.outcomes = lambda *_: (marker.touch(), time.sleep(600))

    victim, pid = next(iter(client.run(os.getpid).items()))
    client.run(stall, workers=[victim])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(ct.compare, *sides, scheduler=client.scheduler.address)
        while not (marker.exists() or running.done()):
            time.sleep(0.05)
        assert not running.done()
        os.kill(pid, signal.SIGKILL)
        assert running.result(120).to_dict() == ct.compare(*sides).to_dict()


def test_a_file_that_workers_cannot_see(run, client, sides):
    # This path leads to the command's working folder, and for a worker to its own.
    argv = "/proc/self/cwd/r.safetensors", "c", "--scheduler", client.scheduler.address
    assert "r.safetensors: a worker sees no such file" in run("compare-tensors", *argv, code=2).stderr


def test_an_unreachable_scheduler(run, sides):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        (message,) = run("compare-tensors", *sides, "--scheduler", address, code=2).stderr.splitlines()
    assert f"no Dask scheduler answers at {address}" in message


def test_a_cluster_without_workers(sides, monkeypatch):
    monkeypatch.setattr(cluster_module, "NO_WORKER_SECONDS", 0.2)
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster, pytest.raises(ct.UsageError, match="no workers"):
        ct.compare(*sides, scheduler=cluster.scheduler_address)


def test_a_workers_stale_copy_is_not_compared(run, client, sides, tmp_path):
    stale = tmp_path / "stale"
    shutil.copytree(sides[1], stale / "c")
    np.save(sides[1] / "layer3.weight.npy", np.zeros((64, 64), "f4"))
    os.utime(stale / "c/layer3.weight.npy", (0, 0))
    client.run(os.chdir, stale)
    argv = sides[0], "/proc/self/cwd/c", "--scheduler", client.scheduler.address
    assert "a worker sees another file there" in run("compare-tensors", *argv, code=2).stderr


def test_a_worker_of_another_version(client, sides, monkeypatch):
    monkeypatch.setattr(cluster_module, "__version__", "99")
    with pytest.raises(ct.UsageError, match="install 99 on every worker"):
        ct.compare(*sides, scheduler=client.scheduler.address)
