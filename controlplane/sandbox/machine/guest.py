"""One QEMU guest. It reaches the API server and nothing else, and is steered through QEMU's guest agent."""

import base64
import json
import signal
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from controlplane.processes.ports import LOOPBACK
from controlplane.processes.process import Process
from controlplane.sandbox.machine.disk import Disk
from controlplane.sandbox.waiting import wait_for

# A range that is reserved for documentation. It exists only inside QEMU.
NETWORK = "192.0.2.0/24"
API_SERVER_ADDRESS = "192.0.2.100"
API_SERVER = f"{API_SERVER_ADDRESS}:6443"


class GuestError(Exception):
    """A command failed in the guest. The message holds its output."""


class Guest:
    """`volumes` maps a DigitalOcean volume's name to its GiB. The console goes to `log`."""

    def __init__(
        self,
        folder: Path,
        disk: Disk,
        log: Path,
        *,
        name: str,
        instance_id: str,
        user_data: str,
        gpus: int,
        volumes: Mapping[str, int],
        api_port: int,
    ) -> None:
        seed, self._agent = folder / "seed", folder / "agent"
        seed.mkdir(parents=True)
        (seed / "user-data").write_text(user_data)
        (seed / "meta-data").write_text(json.dumps({"instance-id": instance_id, "local-hostname": name}))
        kernel_flags = (
            f"root=/dev/vda rw console=ttyS0 quiet mitigations=off systemd.setenv=STAND_IN_GPUS={gpus}"
        )
        to_api_server = f"guestfwd=tcp:{API_SERVER}-cmd:socat - TCP:{LOOPBACK}:{api_port}"
        command: list[str | Path] = [
            *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio"),
            *("-machine", "q35", "-accel", "tcg", "-cpu", "qemu64", "-smp", "2", "-m", "2G"),
            *("-kernel", disk.kernel, "-initrd", disk.initrd, "-append", kernel_flags),
            *("-drive", f"if=virtio,format=raw,snapshot=on,file={disk.image}"),
            *("-drive", f"if=virtio,readonly=on,file.driver=vvfat,file.label=CIDATA,file.dir={seed}"),
            *("-nic", "none", "-netdev", f"user,id=net,net={NETWORK},ipv6=off,restrict=on,{to_api_server}"),
            *("-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci"),
            *("-chardev", f"socket,id=agent,server=on,wait=off,path={self._agent}"),
            *(
                "-device",
                "virtio-serial",
                "-device",
                "virtserialport,chardev=agent,name=org.qemu.guest_agent.0",
            ),
            *("-device", "virtio-scsi-pci"),
        ]
        for index, (volume, gibibytes) in enumerate(volumes.items()):
            with (folder / volume).open("wb") as blank:
                blank.truncate(gibibytes << 30)
            command += ["-drive", f"if=none,id=volume{index},format=raw,file={folder / volume}"]
            command += ["-device", f"scsi-hd,drive=volume{index},vendor=DO,product=Volume,device_id={volume}"]
        self.process = Process(name, command, log=log, stop_signal=signal.SIGKILL)

    def shell(self, script: str) -> str:
        """Run it as root in the guest, and return what it printed."""
        started = self._ask("guest-exec", {"path": "/bin/sh", "arg": ["-ec", script], "capture-output": True})

        def ended() -> Any:
            status = self._ask("guest-exec-status", started)
            return status["exited"] and status

        status = wait_for(ended, f"`{script}` to end")
        printed, errors = (
            base64.b64decode(status.get(each, "")).decode() for each in ("out-data", "err-data")
        )
        if status.get("exitcode") != 0:
            raise GuestError(f"`{script}` failed:\n{printed}{errors}")
        return printed

    def _ask(self, command: str, arguments: Mapping[str, Any]) -> Any:
        with socket.socket(socket.AF_UNIX) as agent:
            agent.settimeout(60)
            agent.connect(str(self._agent))
            agent.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
            return json.loads(agent.makefile().readline())["return"]
