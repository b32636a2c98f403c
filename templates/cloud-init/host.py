"""The machine's commands and files."""

import os
import shutil
import subprocess
import time
from pathlib import Path

ROOT = Path("/")


def run(*command: str, attempts: int = 1, check: bool = True, **environment: str) -> str:
    print("gpuplane:", *command, flush=True)
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C", **environment}
    for remaining in reversed(range(attempts)):
        result = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True)
        if result.returncode == 0:
            return result.stdout.strip()
        if remaining:
            time.sleep(10)
    if check:
        raise SystemExit(f"{result.stdout}\n{command[0]} failed with status {result.returncode}.")
    return ""


def has(program: str) -> bool:
    return bool(shutil.which(program))


def path(name: str) -> Path:
    return ROOT / name.lstrip("/")


def read(name: str) -> str:
    return path(name).read_text()


def write(name: str, text: str, mode: int = 0o644) -> None:
    path(name).parent.mkdir(parents=True, exist_ok=True)
    path(name).touch(mode)
    path(name).write_text(text)


def release(key: str) -> str:
    lines = read("/etc/os-release").replace('"', "").splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line)[key]
