"""Against a real SeaweedFS, on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time

import pytest
import s3fs
import torch

import samerun

SERVICES = ("master", "volume", "filer", "s3")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [it.getsockname()[1] for it in sockets]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    if not shutil.which("weed") and not os.environ.get("CI"):
        pytest.skip("SeaweedFS's weed is not on PATH")
    folder = tmp_path_factory.mktemp("weed")
    identity = {"name": "test", "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    command = [
        *("weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-s3.config=s3.json", "-dir=."),
        *("-master.volumeSizeLimitMB=128", "-volume.max=32", "-volume.minFreeSpace=1MiB"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{flag}={port}" for flag, port in ports.items()),
    ]
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://127.0.0.1:{ports['s3.port']}"}
    with pytest.MonkeyPatch.context() as patch, open(folder / "log", "wb") as log:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            for _ in range(1500):
                assert server.poll() is None, (folder / "log").read_text()
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                    break
                time.sleep(0.2)
            s3fs.S3FileSystem(**options).mkdir("bucket")
            yield options
        finally:
            server.kill()
            server.wait()


@pytest.fixture
def open_store(options, request):
    return lambda **more: samerun.Store(f"s3://bucket/{request.node.name}", storage_options=options, **more)


def test_a_job_resumes_exactly_under_retention(open_store, job, steps):
    store = open_store(retention=samerun.Retention(last=2))
    assert store.restore(job().state) is None
    control = job(frozen=5_000_000).train(store, [1, 2, 3], wait=False)
    expected = [control.step() for _ in range(2)]
    store.wait()
    resumed = job(seed=1, frozen=5_000_000)
    assert open_store().restore(resumed.state) == 3
    assert [resumed.step() for _ in range(2)] == expected
    assert torch.equal(resumed.model.frozen, control.model.frozen)
    assert steps(store) == [2, 3]
    assert sum(store.backend.size(f"data/{name}") for name in store.backend.names("data")) < 21_000_000


def test_damage_falls_back(open_store, options, job):
    job().train(store := open_store(), [1, 2, 3, 4])
    files = s3fs.S3FileSystem(**options, use_listings_cache=False)
    _, second, third, fourth = files.ls(f"{store.backend.root}/data")
    files.rm(second)
    files.pipe(third, files.cat(third)[:-1])
    files.pipe(fourth, files.cat(fourth)[:-1] + b"?")
    assert open_store().restore(job().state) == 1


def test_a_writer_overtaken_in_mid_save_stops_and_harms_nothing(open_store, job, refused, steps):
    live = job().train(first := open_store(retention=samerun.Retention(last=1)), [1])
    second = open_store(on_phase=lambda phase, step: phase == "writing" and live.train(first, [2]))
    with refused("second-writer"):
        job().train(second, [5])
    assert (steps(first), first.verify().step) == ([2], 2)


def test_a_local_store_archives_to_s3(tmp_path, open_store, options, job):
    archive = open_store()
    policy = samerun.Retention(last=1, archive=archive.backend.location)
    job().train(samerun.Store(tmp_path, retention=policy, storage_options=options), [1, 2])
    assert archive.restore(job().state) == 1
