import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import diffeo
from diffeo import DiffeoError
from diffeo.tasks import journal

OPTIONS = {"max_points": 6, "iterations": 8}


@pytest.fixture(scope="module")
def unbroken(blob_files):
    return diffeo.build_atlas(blob_files, **OPTIONS)


def after_iterations(count, action):
    """A progress listener that acts once."""
    seen = []

    def listen(progress):
        seen.extend([progress] if progress.value is not None else [])
        if len(seen) == count and progress.value is not None:
            action()

    return listen


@pytest.fixture
def ctrl_c_works():
    """A shell's background jobs ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_works")
def test_ctrl_c_at_every_few_iterations_loses_nothing(blob_files, unbroken, tmp_path, assert_same_atlas):
    for interruptions in range(100):
        listener = after_iterations(5, lambda: signal.raise_signal(signal.SIGINT))
        try:
            atlas = diffeo.build_atlas(
                blob_files, checkpoint=tmp_path / "c.diffeo", progress=listener, **OPTIONS
            )
        except KeyboardInterrupt:
            continue
        assert interruptions == len(unbroken.history) // 5
        assert_same_atlas(atlas, unbroken)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        return
    pytest.fail("The runs made no progress.")


def test_a_crash_resumes_from_the_periodic_checkpoint(
    blob_files, unbroken, tmp_path, monkeypatch, assert_same_atlas
):
    monkeypatch.setattr(journal, "_LEAST_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(journal, "_SHARE_OF_TIME_SPENT_SAVING", 1e9)
    with pytest.raises(ZeroDivisionError):
        diffeo.build_atlas(
            blob_files,
            checkpoint=tmp_path / "c.diffeo",
            progress=after_iterations(20, lambda: 1 / 0),
            **OPTIONS,
        )
    monkeypatch.undo()
    steps = []
    atlas = diffeo.build_atlas(blob_files, checkpoint=tmp_path / "c.diffeo", progress=steps.append, **OPTIONS)
    assert sum(step.value is not None for step in steps) == len(unbroken.history) - 19
    assert_same_atlas(atlas, unbroken)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_sigterm_saves_and_then_ends_the_process(blob_files, unbroken, tmp_path, assert_same_atlas):
    program = (
        "import sys, signal, diffeo\n"
        "stop = lambda p: p.stage == 'Refitting' and signal.raise_signal(signal.SIGTERM)\n"
        f"diffeo.build_atlas(sys.argv[2:], checkpoint=sys.argv[1], progress=stop, **{OPTIONS})"
    )
    run = subprocess.run([sys.executable, "-c", program, tmp_path / "c.diffeo", *blob_files], check=False)
    assert run.returncode == -signal.SIGTERM
    steps = []
    atlas = diffeo.build_atlas(blob_files, checkpoint=tmp_path / "c.diffeo", progress=steps.append, **OPTIONS)
    assert next(step for step in steps if step.value is not None)[:2] == ("Refitting", 2)
    assert_same_atlas(atlas, unbroken)


def test_a_checkpoint_of_other_data_or_settings_is_refused_and_kept(blobs, tmp_path):
    path = tmp_path / "c.diffeo"
    diffeo.build_atlas(blobs[:3], checkpoint=path, **OPTIONS)
    stored = path.read_bytes()
    with pytest.raises(DiffeoError, match="max_points was 6 and is now 5"):
        diffeo.build_atlas(blobs[:3], checkpoint=path, max_points=5, iterations=8)
    with pytest.raises(DiffeoError, match="settings: subject 3 was"):
        diffeo.build_atlas(blobs[[0, 1, 5]], checkpoint=path, **OPTIONS)
    assert path.read_bytes() == stored


def test_a_checkpoint_may_be_under_the_home_folder(blobs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    diffeo.build_atlas(blobs[:2], checkpoint="~/c.diffeo", sparsity=0, iterations=1)
    assert (tmp_path / "c.diffeo").exists()


def test_a_result_is_not_taken_for_a_checkpoint(blobs, unbroken, tmp_path):
    diffeo.write(tmp_path / "atlas.diffeo", unbroken)
    with pytest.raises(DiffeoError, match="not a checkpoint"):
        diffeo.build_atlas(blobs, checkpoint=tmp_path / "atlas.diffeo")


def test_a_file_that_changes_in_mid_run_is_noticed(blobs, tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFEO_CACHE_MB", "0")
    for number in range(3):
        np.save(tmp_path / f"{number}.npy", blobs[number])
    with pytest.raises(DiffeoError, match=r"1\.npy changed"):
        diffeo.build_atlas(
            tmp_path, progress=after_iterations(2, lambda: np.save(tmp_path / "1.npy", blobs[9]))
        )


def test_workers_that_come_and_go_give_the_same_atlas(blob_files, assert_same_atlas):
    distributed = pytest.importorskip("distributed")
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, **settings) as cluster, distributed.Client(cluster) as client:

        def add_one():
            cluster.scale(3)
            client.wait_for_workers(3, timeout=120)

        def kill_one():
            os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

        listeners = after_iterations(4, add_one), after_iterations(10, kill_one)
        options = {"sparsity": 0, "iterations": 6}
        atlas = diffeo.build_atlas(
            blob_files, client=client, progress=lambda p: [f(p) for f in listeners], **options
        )
        assert_same_atlas(atlas, diffeo.build_atlas(blob_files, **options))
        np.testing.assert_array_equal(atlas.encode(blob_files, client=client), atlas.encode(blob_files))

        pairs = [blob_files[:2], blob_files[2:4]]
        for pair, result in zip(
            pairs, diffeo.register_many(pairs, client=client, space="lddmm"), strict=True
        ):
            np.testing.assert_array_equal(result.params, diffeo.register(*pair, space="lddmm").params)
