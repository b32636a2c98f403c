import os
import subprocess
from pathlib import Path

from controlplane.processes.heartbeat import Heartbeat
from controlplane.processes.process import python_module


def probe(folder):
    env = {"GPUPLANE_HEARTBEAT_DIR": str(folder), "PYTHONPATH": str(Path(__file__).parents[3])}
    done = subprocess.run(
        python_module("controlplane.probe"), env=env, capture_output=True, text=True, timeout=60
    )
    return done.returncode, (done.stdout + done.stderr).strip()


def test_the_file_of_a_process_that_is_gone_does_not_count(settings, tmp_path):
    (tmp_path / "gone.1").touch()
    os.utime(tmp_path / "gone.1", (0, 0))
    assert probe(tmp_path) == (1, "No process has a heartbeat yet.")

    settings.GPUPLANE_HEARTBEAT_DIR = str(tmp_path)
    Heartbeat("here")
    assert probe(tmp_path) == (0, f"Alive: here.{os.getpid()}")


def test_a_folder_that_cannot_be_used_is_named_and_stops_no_process(settings, tmp_path, caplog):
    (tmp_path / "file").touch()
    settings.GPUPLANE_HEARTBEAT_DIR = str(tmp_path / "file")

    Heartbeat("here").beat()

    assert "Cannot write in GPUPLANE_HEARTBEAT_DIR" in caplog.text
    assert probe(tmp_path / "file") == (
        1,
        f"Cannot read {tmp_path / 'file'}: Not a directory. Check GPUPLANE_HEARTBEAT_DIR.",
    )


def test_the_probe_fails_without_its_setting():
    assert probe("") == (1, "Set GPUPLANE_HEARTBEAT_DIR, for this probe and for the process that it checks.")
