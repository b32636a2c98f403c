"""A stand-in for a new machine: the join program runs in a folder, with its commands recorded instead of run."""

import base64
import gzip
import importlib
import json
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import patch

import yaml

from workers.machines.bootstrap import cloudinit
from workers.providers import PROVIDERS

OS_RELEASE = {
    "ubuntu": 'ID=ubuntu\nVERSION_ID="24.04"\nVERSION_CODENAME=noble\n',
    "debian": 'ID=debian\nVERSION_ID="12"\nVERSION_CODENAME=bookworm\n',
}
GPU_IMAGE = ("nvidia-smi", "nvidia-ctk")
# A package that isn't here brings the program of its own name.
PROGRAMS = {"containerd.io": "containerd", "nvidia-container-toolkit": "nvidia-ctk"}
CONTAINERD_DEFAULTS = """\
[plugins.cri]
  enable_cdi = false
  [plugins.cri.containerd.runtimes.runc.options]
    SystemdCgroup = false
"""


def boot(**fields):
    defaults = {
        "name": "burst-1",
        "distribution": "ubuntu",
        "driver": "nvidia",
        "gpu_model": "H100",
        "gpus": 8,
        "volumes": [],
        "method": "kubeadm",
        "version": "v1.34.3",
        "server": "cluster.example:6443",
        "ca_hash": "ab12",
        "token": "abcdef.0123456789abcdef",
        "provider_id_format": PROVIDERS["ec2"].provider_id_format,
        "labels": {"team": "no", "tier": "010"},
        "taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}],
    }
    return cloudinit.Boot(**defaults | fields)


class Host:
    def __init__(self, root):
        self.root, self.commands, self.environment, self.present = root, [], {}, set()
        self.containerd_versions = {"image": "1.7.24", "containerd": "1.7.24", "containerd.io": "2.2.1"}
        # By the start of a command: what it prints, None if it fails, or a function that says so.
        self.output = {
            "modinfo": "/lib/modules/module.ko",
            "nvidia-smi --query-gpu=driver_version": "590.48.01\n590.48.01",
            "apt-cache policy containerd.io": "",
            "apt-cache policy containerd": lambda: f"Candidate: {self.containerd_versions['containerd']}-1",
            "containerd --version": self._containerd_version,
            "containerd config default": CONTAINERD_DEFAULTS,
        }

    def path(self, name):
        return self.root / name.lstrip("/")

    def put(self, name, text=""):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(text)

    def read(self, name):
        return self.path(name).read_text()

    def boot(self, boot, present=()):
        self.present = set(present)
        self.put("etc/os-release", OS_RELEASE[boot.distribution])
        instance = {"instance_id": "i-1", "availability_zone": "us-east-1a"}
        self.put("run/cloud-init/instance-data.json", json.dumps({"v1": instance}))
        self._unpack(yaml.safe_load(cloudinit.user_data(boot)))
        folder = str(self.path(cloudinit.FOLDER))
        with patch.dict(sys.modules), patch.object(sys, "path", [folder, *sys.path]):
            program = importlib.import_module("join")
        program.host.ROOT = self.root
        program.host.subprocess = SimpleNamespace(run=self._run, PIPE=None)
        program.host.shutil = SimpleNamespace(which=self._has)
        program.volumes.subprocess = SimpleNamespace(check_output=self._identify)
        program.host.time = program.nvidia.time = SimpleNamespace(sleep=lambda seconds: None)
        program.main()

    def installed(self):
        installs = (command for command in self.commands if command[:2] == ["apt-get", "install"])
        return [word for command in installs for word in command[2:] if word[0] != "-" and "::" not in word]

    def downloaded(self):
        return [command[-1] for command in self.commands if command[0] == "curl"]

    def position(self, start):
        """Of the last command that starts so."""
        return max(n for n, command in enumerate(self.commands) if " ".join(command).startswith(start))

    def _unpack(self, config):
        settings, archive = config["write_files"]
        self.put(settings["path"], settings["content"])
        self.path(archive["path"]).write_bytes(gzip.decompress(base64.b64decode(archive["content"])))
        unpack, start = config["runcmd"]
        subprocess.run([self.path(word) if word[0] == "/" else word for word in unpack], check=True)
        assert self.path(start[-1]).name == "join.py"

    def _has(self, program):
        return program in self.present | {PROGRAMS.get(name, name) for name in self.installed()}

    def _run(self, command, env, **_):
        self.commands.append(list(command))
        self.environment = env
        said = next((said for start, said in self.output.items() if " ".join(command).startswith(start)), "")
        said = said() if callable(said) else said
        return SimpleNamespace(returncode=int(said is None), stdout=said or "")

    def _identify(self, command):
        return bytes(3072) + self.output[command[-1]].encode().ljust(1024)

    def _containerd_version(self):
        origin = next((name for name in self.installed() if name in self.containerd_versions), "image")
        return f"containerd github.com/containerd/containerd/v2 v{self.containerd_versions[origin]} 1c4457e"
