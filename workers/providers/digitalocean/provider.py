import base64
import hashlib
from decimal import Decimal

from msgspec import Struct

from workers.providers import errors
from workers.providers.digitalocean import wire
from workers.providers.digitalocean.client import Client
from workers.providers.interface import (
    Access,
    Image,
    Instance,
    Kind,
    Launch,
    ListedImage,
    Provider,
    RequestBudget,
    Size,
    State,
    TaggedResource,
)

CLUSTER_TAG = "gpuplane-cluster:"
PATHS: dict[Kind, str] = {"instance": "droplets", "volume": "volumes", "key": "account/keys"}
STATES: dict[str, State] = {"new": "starting", "active": "running", "off": "stopped", "archive": "ending"}


class Options(Struct, forbid_unknown_fields=True):
    vpc_uuid: str = ""


class DigitalOcean(Provider):
    title = "DigitalOcean"
    secret_fields = ("token",)
    options_type = Options
    # At most 216 a minute and 4,110 an hour, against limits of 250 and 5,000.
    budget = RequestBudget(burst=150, per_second=1.1)
    max_user_data_bytes = 64 * 1024
    max_volumes = 7
    ssh_user = {"ubuntu": "root", "debian": "root"}
    provider_id_format = "digitalocean://{instance_id}"

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self.client = Client(access)
        # Keys take no tags, and volumes get theirs late, so both carry the tag in their name.
        self._prefix = f"{self.tag}-"

    def account(self) -> str:
        account = self.client.one(wire.Account, "account", "GET", "account")
        # Droplets belong to the team, whichever member's token made them.
        return account.team.uuid if account.team and account.team.uuid else account.uuid

    def regions(self) -> list[str]:
        return sorted(r.slug for r in self.client.all(wire.Region, "regions", "regions") if r.available)

    def sizes(self, region: str) -> list[Size]:
        return [
            Size(
                name=size.slug,
                gpus=size.gpu_info.count,
                gpu_vendor=size.gpu_info.model.partition("_")[0],
                gpu_model=size.gpu_info.model.partition("_")[2].upper(),
                cpus=size.vcpus,
                memory_mib=size.memory,
                disk_gib=size.disk,
                price_per_hour=round(Decimal(str(size.price_hourly)), 6),
                available=size.available,
            )
            for size in self.client.all(wire.Size, "sizes", "sizes")
            if size.gpu_info and size.gpu_info.count and region in size.regions
        ]

    def gpu_regions(self) -> list[str]:
        sizes = self.client.all(wire.Size, "sizes", "sizes")
        selling = {
            region for s in sizes if s.available and s.gpu_info and s.gpu_info.count for region in s.regions
        }
        return [region for region in self.regions() if region in selling]

    def listed_images(self, region: str) -> list[ListedImage]:
        return [
            ListedImage(image.slug or str(image.id), image.name, image.distribution)
            for image in self.client.all(wire.Image, "images", "images")
            if region in image.regions and image.status == "available"
        ]

    def image(self, region: str, reference: str) -> Image:
        for image in self.client.all(wire.Image, "images", "images"):
            if reference not in (image.slug, str(image.id)):
                continue
            if region not in image.regions:
                raise errors.NotFound(
                    f"The image {reference} is in {', '.join(image.regions)}, not {region}."
                )
            return Image(id=str(image.id), name=image.name, distribution=image.distribution)
        raise errors.NotFound(f"DigitalOcean has no image {reference}.")

    def instances(self, region: str) -> list[Instance]:
        # The plain list leaves out GPU droplets, and their list can't be filtered by tag.
        droplets = self.client.all(wire.Droplet, "droplets", "droplets")
        droplets += self.client.all(wire.Droplet, "droplets", "droplets", type="gpus")
        return list({droplet.id: self._instance(droplet) for droplet in droplets}.values())

    def instance(self, region: str, instance_id: str) -> Instance | None:
        try:
            return self._instance(self.client.one(wire.Droplet, "droplet", "GET", f"droplets/{instance_id}"))
        except errors.NotFound:
            return None

    def launch(self, launch: Launch) -> Instance:
        body = {
            "name": launch.machine,
            "region": launch.region,
            "size": launch.size,
            "image": int(launch.image.id),
            "ssh_keys": [int(launch.key_id)],
            "volumes": launch.volume_ids,
            "tags": [self.tag, CLUSTER_TAG + launch.cluster],
            "user_data": launch.user_data,
        } | {name: value for name, value in launch.options.items() if value}
        try:
            return self._instance(self.client.one(wire.Droplet, "droplet", "POST", "droplets", body))
        except errors.Unauthorized as error:
            if "vpc_uuid" not in body:
                raise
            # DigitalOcean doesn't say which scope is missing.
            raise errors.Unauthorized(
                f"{error} With vpc_uuid, the token also needs the scope vpc:read."
            ) from None

    def keys(self, region: str) -> list[TaggedResource]:
        return [
            TaggedResource("key", str(key.id), key.name.removeprefix(self._prefix), "")
            for key in self.client.all(wire.Key, "ssh_keys", "account/keys")
            if key.name.startswith(self._prefix)
        ]

    def find_key(self, region: str, machine: str, public_key: str) -> str | None:
        # By fingerprint, since keys may be listed only ten times a minute.
        digest = hashlib.md5(base64.b64decode(public_key.split()[1]), usedforsecurity=False).digest()
        try:
            return str(self.client.one(wire.Key, "ssh_key", "GET", f"account/keys/{digest.hex(':')}").id)
        except errors.NotFound:
            return None

    def create_key(self, region: str, machine: str, public_key: str) -> str:
        body = {"name": self._prefix + machine, "public_key": public_key}
        return str(self.client.one(wire.Key, "ssh_key", "POST", "account/keys", body).id)

    def volumes(self, region: str, machine: str = "") -> list[TaggedResource]:
        ours = [
            TaggedResource(
                "volume",
                volume.id,
                volume.name.removeprefix(self._prefix).rpartition("-")[0],
                volume.region.slug,
                attached=bool(volume.droplet_ids),
            )
            for volume in self.client.all(wire.Volume, "volumes", "volumes")
            if volume.name.startswith(self._prefix)
        ]
        return [volume for volume in ours if machine in ("", volume.machine)]

    def volume_device(self, machine: str, index: int) -> str:
        return f"/dev/disk/by-id/scsi-0DO_Volume_{self._volume_name(machine, index)}"

    def ensure_volume(self, region: str, machine: str, index: int, size_gib: int) -> str:
        # A name is unique in its region, so a repeat can't make a second volume.
        name = self._volume_name(machine, index)
        for volume in self.client.all(wire.Volume, "volumes", "volumes", name=name, region=region):
            return volume.id
        body = {"name": name, "region": region, "size_gigabytes": size_gib, "tags": [self.tag]}
        return self.client.one(wire.Volume, "volume", "POST", "volumes", body).id

    def attach_volume(self, region: str, instance_id: str, volume_id: str) -> None:
        body = {"type": "attach", "droplet_id": int(instance_id), "region": region}
        self.client.request("POST", f"volumes/{volume_id}/actions", body)

    def exists(self, region: str, kind: Kind, resource_id: str) -> bool:
        try:
            self.client.request("GET", f"{PATHS[kind]}/{resource_id}")
        except errors.NotFound:
            return False
        return True

    def delete(self, region: str, kind: Kind, resource_id: str) -> None:
        self.client.request("DELETE", f"{PATHS[kind]}/{resource_id}")

    def _volume_name(self, machine: str, index: int) -> str:
        return f"{self._prefix}{machine}-{index}"

    def _instance(self, droplet: wire.Droplet) -> Instance:
        addresses = {address.type: address.ip_address for address in droplet.networks.v4}
        tags = droplet.tags or []
        return Instance(
            id=str(droplet.id),
            machine=droplet.name,
            region=droplet.region.slug,
            size=droplet.size_slug,
            state=STATES.get(droplet.status, "starting"),
            provider_id=self.provider_id_format.format(instance_id=droplet.id),
            tagged=self.tag in tags,
            cluster=next((tag.removeprefix(CLUSTER_TAG) for tag in tags if tag.startswith(CLUSTER_TAG)), ""),
            address=addresses.get("public", ""),
            volume_ids=tuple(droplet.volume_ids or ()),
        )
