"""What gpuplane needs from a cloud. docs/providers.md says how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar, Literal

from msgspec import Struct

Kind = Literal["instance", "volume", "key"]
State = Literal["starting", "running", "stopped", "ending", "gone"]
# Those that the join program runs on, in lower case.
DISTRIBUTIONS = ("ubuntu", "debian")


class Size(Struct, frozen=True):
    name: str
    gpus: int
    gpu_vendor: str
    gpu_model: str
    cpus: int
    memory_mib: int
    disk_gib: int
    architecture: str = "amd64"
    # In US dollars; None where the provider wouldn't say.
    price_per_hour: Decimal | None = None
    spot_price_per_hour: Decimal | None = None
    # False while the provider lists it but takes no orders for it.
    available: bool = True


class Image(Struct, frozen=True):
    id: str
    name: str
    distribution: str
    architecture: str = "amd64"
    # The devices of the disks that the image brings, the root first.
    disks: tuple[str, ...] = ()


class ListedImage(Struct, frozen=True):
    # What a pool's `image` holds, and `Provider.image` takes.
    reference: str
    name: str
    distribution: str
    architecture: str = "amd64"


class Instance(Struct, frozen=True):
    id: str
    machine: str
    region: str
    size: str
    state: State
    provider_id: str
    tagged: bool
    # What `Launch.cluster` said, once the tags show.
    cluster: str = ""
    address: str = ""
    # Every attached data volume, those of the cluster's storage drivers too.
    volume_ids: tuple[str, ...] = ()


class TaggedResource(Struct, frozen=True):
    """A volume or key that carries this installation's tag."""

    kind: Kind
    id: str
    machine: str
    region: str
    attached: bool = False


class Launch(Struct, frozen=True):
    """Stored before it is first sent, so that a repeat is identical."""

    machine: str
    region: str
    size: str
    image: Image
    user_data: str
    key_id: str
    # Identifies the cluster it joins, even to a database that has lost that cluster.
    cluster: str = ""
    volume_ids: tuple[str, ...] = ()
    volume_sizes_gib: tuple[int, ...] = ()
    spot: bool = False
    options: dict[str, Any] = {}


@dataclass(frozen=True)
class Access:
    secrets: Mapping[str, str]
    # Marks everything this installation creates.
    tag: str
    endpoint: str = ""
    # The provider calls this before every request. It raises `Throttled` when the account's budget is spent.
    meter: Callable[[], None] = lambda: None
    # A `regional` provider lists only these, and asks the first about the account. Empty allows all.
    allowed_regions: tuple[str, ...] = ()


@dataclass(frozen=True)
class RequestBudget:
    """At most `burst + per_second * t` requests are sent in any `t` seconds."""

    burst: int
    per_second: float


class Provider(ABC):
    """One account at one cloud.

    No method sleeps or repeats a request, and each raises only `ProviderError`.
    A listing is complete or it raises.
    """

    title: ClassVar[str]
    secret_fields: ClassVar[tuple[str, ...]]
    options_type: ClassVar[type[Struct]]
    budget: ClassVar[RequestBudget]
    max_user_data_bytes: ClassVar[int]
    max_volumes: ClassVar[int]
    ssh_user: ClassVar[Mapping[str, str]]
    # A Node's provider id, from cloud-init's `instance_id` and `zone`.
    provider_id_format: ClassVar[str]
    sells_spot: ClassVar[bool] = False
    # Whether a listing covers one region only. If not, listings ignore their `region`.
    regional: ClassVar[bool] = False
    # Whether `launch` makes the data volumes. If not, `ensure_volume` and `attach_volume` do.
    launch_makes_volumes: ClassVar[bool] = False

    def __init__(self, access: Access) -> None:
        self.tag = access.tag

    @abstractmethod
    def account(self) -> str:
        """An id of the account that stays the same when its secrets are rotated."""

    @abstractmethod
    def regions(self) -> list[str]: ...

    @abstractmethod
    def sizes(self, region: str) -> list[Size]:
        """The sizes with GPUs that are sold in the region."""

    @abstractmethod
    def image(self, region: str, reference: str) -> Image: ...

    def gpu_regions(self) -> list[str]:
        """The regions to offer for a pool. Override it if one request tells which of them sell GPUs."""
        return self.regions()

    def listed_images(self, region: str) -> list[ListedImage] | None:
        """The images to offer for a pool. With None, the hoster types one in."""
        return None

    @abstractmethod
    def instances(self, region: str) -> list[Instance]:
        """Every instance that may be ours, with those whose tag may be still to come."""

    @abstractmethod
    def instance(self, region: str, instance_id: str) -> Instance | None: ...

    @abstractmethod
    def launch(self, launch: Launch) -> Instance: ...

    @abstractmethod
    def keys(self, region: str) -> list[TaggedResource]: ...

    @abstractmethod
    def find_key(self, region: str, machine: str, public_key: str) -> str | None: ...

    @abstractmethod
    def create_key(self, region: str, machine: str, public_key: str) -> str: ...

    @abstractmethod
    def volumes(self, region: str, machine: str = "") -> list[TaggedResource]:
        """This installation's volumes, or one machine's."""

    @abstractmethod
    def volume_device(self, machine: str, index: int) -> str:
        """Where the machine finds its data volume."""

    def ensure_volume(self, region: str, machine: str, index: int, size_gib: int) -> str:
        """The id of the machine's volume, which is created unless it exists."""
        raise NotImplementedError

    def attach_volume(self, region: str, instance_id: str, volume_id: str) -> None:
        raise NotImplementedError

    @abstractmethod
    def exists(self, region: str, kind: Kind, resource_id: str) -> bool: ...

    @abstractmethod
    def delete(self, region: str, kind: Kind, resource_id: str) -> None:
        """Starts the deletion. Raises `NotFound` if the provider doesn't know the resource."""
