"""The DigitalOcean stand-in, with a real guest behind each droplet."""

import secrets
import shutil
import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.digitalocean.account import Droplet
from controlplane.sandbox.digitalocean.catalog import SIZES
from controlplane.sandbox.digitalocean.server import StandIn
from controlplane.sandbox.machine.disk import Disk
from controlplane.sandbox.machine.guest import Guest
from controlplane.sandbox.servers import Servers


class GuestCloud(Servers):
    """A guest boots `disk` with its droplet's user data, whatever the image, and goes with the droplet."""

    def __init__(self, folder: Path, cluster: ControlPlane, disk: Disk) -> None:
        self._folder, self._disk = folder, disk
        self._api_port = urlsplit(cluster.url).port or 443
        self._stand_in = StandIn(secrets.token_hex(16))
        self._stopping = threading.Event()
        self._running = ExitStack()
        self.account = self._stand_in.account.state
        self.credential = {
            "provider": "digitalocean",
            "endpoint": self._stand_in.endpoint,
            "token": self._stand_in.token,
        }
        # By droplet id.
        self.guests: dict[str, Guest] = {}

    def start(self) -> None:
        self._running.enter_context(self._stand_in)
        self._running.callback(self._power_off_all_but, {})
        follower = threading.Thread(target=self._follow_droplets, daemon=True)
        follower.start()
        self._running.callback(follower.join)

    def stop(self) -> None:
        self._stopping.set()
        self._running.close()

    def _follow_droplets(self) -> None:
        while not self._stopping.wait(0.5):
            self._stand_in.tick()
            active = {
                each.id: each for each in list(self.account.droplets.values()) if each.status == "active"
            }
            self._power_off_all_but(active)
            for droplet in active.values():
                if droplet.id not in self.guests:
                    self.guests[droplet.id] = self._power_on(droplet)

    def _power_on(self, droplet: Droplet) -> Guest:
        volumes = [each for each in list(self.account.volumes.values()) if each.droplet == droplet.id]
        guest = Guest(
            self._folder / droplet.id,
            self._disk,
            self._folder / "logs" / f"guest-{droplet.id}.log",
            name=droplet.name,
            instance_id=droplet.id,
            user_data=droplet.user_data,
            gpus=SIZES[droplet.size].get("gpu_info", {}).get("count", 0),
            volumes={volume.name: volume.size_gigabytes for volume in volumes},
            api_port=self._api_port,
        )
        guest.process.start()
        return guest

    def _power_off_all_but(self, active: dict[str, Droplet]) -> None:
        for gone in self.guests.keys() - active.keys():
            self.guests[gone].process.stop()
            shutil.rmtree(self._folder / gone)
            del self.guests[gone]
