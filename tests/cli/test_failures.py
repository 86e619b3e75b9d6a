import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import diffeo
from diffeo.cli.cluster import Cluster


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("atlas empty", 1, "it is empty"),
        ("atlas nowhere", 1, "nowhere does not exist"),
        ("atlas in/blob1.png", 1, "at least 2"),
        ("atlas in volume.npy", 1, "volume.npy is a 3D image"),
        ("atlas in flat.png", 1, "flat.png"),
        ("atlas in cut.png flat.png", 1, "2 of 10 subjects"),
        ("atlas in --scale -3", 1, "must be positive"),
        ("atlas in --scale wide", 2, "--scale"),
        ("atlas", 2, "SUBJECTS is missing"),
        ("atlas in --sparsty 3", 2, "--sparsty"),
        ("atlas in --space cpab --max-points 3", 1, "max_points"),
        ("atlas in --workers 0", 1, "--workers"),
        ("atlas in --workers 1 --scheduler here", 1, "either"),
        ("register in/blob1.png volume.npy", 1, "3"),
        ("register in/blob1.png cut.png", 1, "cut.png"),
        ("sample in/blob1.png", 1, "blob1.png"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(run, blobs, rng, command, status, cause):
    shutil.copytree(blobs, "in")
    Path("empty").mkdir()
    Path("cut.png").write_bytes((blobs / "blob1.png").read_bytes()[:90])
    diffeo.write("flat.png", np.zeros((20, 24), np.uint8))
    diffeo.write("volume.npy", rng.random((6, 6, 6)))
    message = run(f"{command} -o out", status).err
    assert cause in message.partition("diffeo: ")[2] and message.count("diffeo: ") == 1
    assert not Path("out").exists()


def test_the_output_is_checked_before_the_input(run):
    Path("file").write_text("mine")
    assert "is a file" in run("atlas nowhere -o file", 1).err
    assert "cannot be written" in run("atlas nowhere -o file/out", 1).err
    assert "already exists" in run("apply nowhere nothing -o file", 1).err
    assert "holds the subjects" in run("atlas . -o .", 1).err


def test_earlier_results_survive_refusals_and_failures(
    run, atlas_folder, atlas_command, blobs, contents, monkeypatch
):
    out = Path(shutil.copytree(atlas_folder, "out"))
    before = contents(out)
    assert "--overwrite" in run(f"{atlas_command} -o out", 1).err
    run(f"atlas {blobs}/blob1.png -o out --overwrite", 1)
    assert "is an input" in run(f"{atlas_command} --template out/template.png -o out --overwrite", 1).err
    run(f"register {blobs}/blob1.png {blobs}/blob2.png -o out --overwrite", 1)

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(diffeo.plot, "write_report", full_disk)
    assert (
        "No space left"
        in run(f"atlas {blobs} --sparsity 0 --iterations 2 --no-checkpoint -o out --overwrite", 1).err
    )
    assert contents(out) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_same_command_resumes_after_a_signal(
    run, atlas_folder, atlas_command, contents, monkeypatch, number
):
    with monkeypatch.context() as patch:
        patch.setattr(
            "diffeo.cli.display._Lines.__call__",
            lambda _, now: now.done == 4 and os.kill(os.getpid(), number),
        )
        usual = signal.signal(signal.SIGINT, signal.default_int_handler)
        assert "same command to resume" in run(f"{atlas_command} -o out", 128 + number).err
        signal.signal(signal.SIGINT, usual)
    assert [*contents(Path("out"))] == ["checkpoint.diffeo"]
    assert "penalty was points" in run(f"{atlas_command} --penalty momenta -o out", 1).err
    assert "resume" in run(f"{atlas_command} -o out").err
    assert contents(Path("out")) == contents(atlas_folder)


def test_a_run_killed_just_after_publishing_finishes(run, atlas_folder, atlas_command, contents, monkeypatch):
    def killed(*arguments):
        publish(*arguments)
        raise KeyboardInterrupt

    publish = diffeo.cli.atlas._publish
    with monkeypatch.context() as patch:
        patch.setattr(diffeo.cli.atlas, "_publish", killed)
        run(f"{atlas_command} -o out", 130)
    shutil.copytree("out", "other")
    run(f"{atlas_command} -o out")
    assert contents(Path("out")) == contents(atlas_folder)
    Path("other/descriptors.csv").write_text("of another run")
    assert "has been changed" in run(f"{atlas_command} -o other", 1).err
    assert Path("other/descriptors.csv").read_text() == "of another run"


def test_workers_give_the_same_atlas_quietly(atlas_folder, atlas_command, tmp_path, contents):
    command = [sys.executable, "-m", "diffeo", *atlas_command.split(), "--workers", "2", "-o", tmp_path]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert contents(tmp_path) == contents(atlas_folder)
    assert len(finished.stderr.splitlines()) < 10, finished.stderr


def test_a_local_cluster_admits_only_its_own_client():
    with Cluster(workers=1).client() as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1:")
        assert client.security.require_encryption and client.submit(abs, -2).result() == 2
        assert [*client.run(signal.getsignal, signal.SIGINT).values()] == [signal.SIG_IGN]
        connections = psutil.Process().net_connections()
        assert {c.laddr.ip for c in connections if c.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
