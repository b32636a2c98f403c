"""The stand-in's one account: its droplets, volumes and keys, and how they change with time."""

import base64
import hashlib
import re
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from msgspec import Struct

from controlplane.sandbox.digitalocean.catalog import IMAGES, JSON, REGIONS, SIZES
from controlplane.sandbox.digitalocean.faults import Faults
from controlplane.sandbox.digitalocean.nodes import Nodes

# Seconds after a droplet's creation, and for the last, after its deletion.
TAGGED, ACTIVE, JOINED, GPUS, DESTROYED = 1, 2, 4, 6, 2


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


class Record(Struct, kw_only=True):
    id: str
    name: str
    created: float


class Key(Record):
    fingerprint: str
    public_key: str


class Volume(Record):
    region: str
    size_gigabytes: int
    tags: list[str]
    droplet: str = ""


class Droplet(Record):
    region: str
    size: str
    image: int
    tags: list[str]
    user_data: str
    status: str = "new"
    node: str = ""
    advertised: bool = False
    deleted: float | None = None


class State(Struct):
    last_id: int = 1000
    keys: dict[str, Key] = {}
    volumes: dict[str, Volume] = {}
    droplets: dict[str, Droplet] = {}


R = TypeVar("R", bound=Record)


class Account:
    def __init__(self, state: State, clock: Callable[[], float], nodes: Nodes | None) -> None:
        self.state, self.clock, self.nodes = state, clock, nodes
        self.faults = Faults()

    def visible(self, records: dict[str, R]) -> list[R]:
        newest = self.clock() - self.faults.listing_lag_seconds
        return [record for record in records.values() if record.created <= newest]

    def find(self, records: dict[str, R], reference: str) -> R:
        for record in self.visible(records):
            if reference in (record.id, getattr(record, "fingerprint", None)):
                return record
        raise Refused(404, "The resource you were accessing could not be found.")

    def create_key(self, body: JSON) -> Key:
        blob = base64.b64decode(body["public_key"].split()[1])
        fingerprint = hashlib.md5(blob, usedforsecurity=False).digest().hex(":")
        if any(key.fingerprint == fingerprint for key in self.state.keys.values()):
            raise Refused(422, "SSH Key is already in use on your account")
        key = Key(
            fingerprint, body["public_key"], id=self._next_id(), name=body["name"], created=self.clock()
        )
        self.state.keys[key.id] = key
        return key

    def create_volume(self, body: JSON) -> Volume:
        name, region = body["name"], body["region"]
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,63}", name) or region not in REGIONS:
            raise Refused(400, "invalid volume name or region")
        if any((volume.name, volume.region) == (name, region) for volume in self.state.volumes.values()):
            raise Refused(409, "a volume with that name already exists")
        volume = Volume(
            region, body["size_gigabytes"], _tags(body), id=str(uuid.uuid4()), name=name, created=self.clock()
        )
        self.state.volumes[volume.id] = volume
        return volume

    def create_droplet(self, body: JSON) -> Droplet:
        image = next((found for found in IMAGES if body["image"] in (found["id"], found["slug"])), None)
        volumes = [self.state.volumes.get(volume_id) for volume_id in body.get("volumes", ())]
        user_data = body.get("user_data", "")
        if "vpc_uuid" in body and self.faults.token_lacks_vpc_read:
            raise Refused(403, "You are not authorized to perform this operation")
        if image is None or body["size"] not in SIZES:
            raise Refused(422, "You specified an invalid image or size for Droplet creation.")
        if self.faults.sold_out or body["region"] not in SIZES[body["size"]]["regions"]:
            raise Refused(422, "Size is not available in this region.")
        if any(str(key) not in self.state.keys for key in body.get("ssh_keys", ())):
            raise Refused(422, "You specified invalid key identifiers for Droplet creation.")
        if any(volume is None or volume.droplet or volume.region != body["region"] for volume in volumes):
            raise Refused(422, "A volume can't be attached to this Droplet.")
        if len(user_data.encode()) > 64 * 1024:
            raise Refused(422, "User data is too large.")
        droplet = Droplet(
            body["region"],
            body["size"],
            image["id"],
            _tags(body),
            user_data,
            id=self._next_id(),
            name=body["name"],
            created=self.clock(),
        )
        self.state.droplets[droplet.id] = droplet
        for volume in filter(None, volumes):
            volume.droplet = droplet.id
        return droplet

    def attach(self, volume: Volume, droplet: Droplet) -> None:
        if droplet.status == "new":
            raise Refused(422, "Droplet already has a pending event.")
        if volume.droplet not in ("", droplet.id):
            raise Refused(409, "The volume is attached to another Droplet.")
        volume.droplet = droplet.id

    def delete_volume(self, volume: Volume) -> None:
        if volume.droplet:
            raise Refused(409, "An attached volume cannot be deleted.")
        del self.state.volumes[volume.id]

    def delete_droplet(self, droplet: Droplet) -> None:
        droplet.deleted = droplet.deleted or self.clock()

    def tick(self) -> None:
        for droplet in list(self.state.droplets.values()):
            if droplet.deleted is None:
                self._boot(droplet, self.clock() - droplet.created)
            elif self.clock() - droplet.deleted >= DESTROYED:
                self._destroy(droplet)

    def _boot(self, droplet: Droplet, age: float) -> None:
        size = SIZES[droplet.size]
        if droplet.status == "new" and age >= ACTIVE and not self.faults.never_start:
            droplet.status = "active"
        if self.nodes is None or droplet.status != "active":
            return
        if not droplet.node and age >= JOINED and not self.faults.never_join:
            resources = {
                "cpu": str(size["vcpus"]),
                "memory": f"{size['memory']}Mi",
                "ephemeral-storage": f"{size['disk']}Gi",
            }
            droplet.node = self.nodes.register(droplet.user_data, droplet.id, droplet.region, resources) or ""
        elif droplet.node and not droplet.advertised and age >= GPUS and not self.faults.no_gpus:
            if gpus := size.get("gpu_info"):
                self.nodes.advertise(
                    droplet.node, f"{gpus['model'].partition('_')[0]}.com/gpu", gpus["count"]
                )
            droplet.advertised = True

    def _destroy(self, droplet: Droplet) -> None:
        if self.nodes and droplet.node:
            self.nodes.go_silent(droplet.node)
        del self.state.droplets[droplet.id]
        for volume in self.state.volumes.values():
            if volume.droplet == droplet.id:
                volume.droplet = ""

    def _next_id(self) -> str:
        self.state.last_id += 1
        return str(self.state.last_id)

    def droplet_json(self, droplet: Droplet) -> JSON:
        size, host = SIZES[droplet.size], int(droplet.id) % 250 + 1
        # Addresses from the ranges reserved for documentation, the private one first as in the real API.
        addresses = {"private": f"198.51.100.{host}", "public": f"203.0.113.{host}"}
        v4 = [{"type": kind, "ip_address": address} for kind, address in addresses.items()]
        return {
            "id": int(droplet.id),
            "name": droplet.name,
            "memory": size["memory"],
            "vcpus": size["vcpus"],
            "disk": size["disk"],
            "locked": False,
            "status": droplet.status,
            "created_at": timestamp(droplet.created),
            "features": [],
            "backup_ids": [],
            "next_backup_window": None,
            "snapshot_ids": [],
            "image": next(image for image in IMAGES if image["id"] == droplet.image),
            "volume_ids": [
                volume.id for volume in self.state.volumes.values() if volume.droplet == droplet.id
            ],
            "size": size,
            "size_slug": droplet.size,
            "networks": {"v4": [] if droplet.status == "new" else v4, "v6": []},
            "region": REGIONS[droplet.region],
            "tags": droplet.tags if self.clock() - droplet.created >= TAGGED else [],
        }


def volume_json(volume: Volume) -> JSON:
    return {
        "id": volume.id,
        "name": volume.name,
        "region": REGIONS[volume.region],
        "size_gigabytes": volume.size_gigabytes,
        "droplet_ids": [int(volume.droplet)] if volume.droplet else [],
        "created_at": timestamp(volume.created),
        "tags": volume.tags,
    }


def key_json(key: Key) -> JSON:
    return {"id": int(key.id), "name": key.name, "fingerprint": key.fingerprint, "public_key": key.public_key}


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _tags(body: JSON) -> list[str]:
    tags = body.get("tags") or []
    if not all(re.fullmatch(r"[A-Za-z0-9_:-]{1,255}", tag) for tag in tags):
        raise Refused(422, "Tags may contain letters, numbers, colons, dashes and underscores.")
    return tags
