"""What a machine is built from. It keeps a copy, so a change to its pool affects only later machines."""

import hashlib
from decimal import Decimal
from typing import Any

import msgspec

from workers.machines import cloudinit
from workers.providers.interface import Image, Provider, Size
from workers.terms import MACHINE_LABEL
from workers.validation import Volume


class Quote(msgspec.Struct):
    """The provider's word on a pool's instance type and image."""

    size: Size
    image: Image


class Blueprint(Quote):
    volumes: list[Volume]
    labels: dict[str, str]
    taints: list[dict[str, str]]
    spot: bool
    options: dict[str, Any]
    install_driver: bool

    @property
    def price(self) -> Decimal | None:
        return self.size.spot_price_per_hour if self.spot else self.size.price_per_hour

    @property
    def gpu_resource(self) -> str:
        """What the vendor's device plugin advertises whole cards as."""
        return f"{self.size.gpu_vendor}.com/gpu"

    @property
    def node_digest(self) -> str:
        """The same for blueprints that make the same kind of Node."""
        node = (self.size.name, self.image.id, self.labels, self.taints, self.options)
        return hashlib.sha256(msgspec.json.encode(node, order="sorted")).hexdigest()

    def user_data(self, provider: Provider, name: str, join: cloudinit.Join) -> str:
        vendor = self.size.gpu_vendor
        boot = cloudinit.Boot(
            name=name,
            distribution=self.image.distribution.lower(),
            driver=vendor if self.install_driver and vendor in cloudinit.DRIVERS else "",
            gpu_model=self.size.gpu_model,
            volumes=[
                cloudinit.Mount(provider.volume_device(name, index), volume.filesystem, volume.mount_path)
                for index, volume in enumerate(self.volumes)
            ],
            provider_id_format=provider.provider_id_format,
            labels=self.labels | {MACHINE_LABEL: name},
            taints=self.taints,
            **msgspec.structs.asdict(join),
        )
        return cloudinit.user_data(boot)
