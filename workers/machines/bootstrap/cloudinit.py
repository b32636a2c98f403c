"""A machine's user data: one fixed program, and a JSON file that holds all that differs."""

import base64
import gzip
import hashlib
import json
from functools import cache
from typing import TYPE_CHECKING, Literal

import msgspec
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from django.conf import settings

from core.archives import tar_of
from workers.providers.interface import Provider
from workers.terms import MACHINE_LABEL

if TYPE_CHECKING:
    # The sandbox's cloud reads user data with this module, and sets no Django up.
    from workers.models.blueprints import Blueprint

DRIVERS = ("nvidia", "amd")
FOLDER = "/etc/gpuplane"
SETTINGS_PATH = f"{FOLDER}/machine.json"
ARCHIVE_PATH = f"{FOLDER}/join.tar"
PROGRAM_PATH = f"{FOLDER}/join.py"

JoinMethod = Literal["kubeadm", "k3s"]


class Mount(msgspec.Struct):
    device: str
    filesystem: str
    mount_path: str


class Join(msgspec.Struct):
    method: JoinMethod
    version: str
    server: str
    ca_hash: str
    token: str


class Boot(Join):
    """What templates/cloud-init/join.py reads."""

    name: str
    distribution: str
    # The vendor whose driver is installed where the image lacks it, or empty for none.
    driver: str
    gpu_model: str
    volumes: list[Mount]
    provider_id_format: str
    labels: dict[str, str]
    taints: list[dict[str, str]]
    # User data that an earlier release wrote has no count.
    gpus: int = 0


def for_machine(blueprint: "Blueprint", provider: Provider, name: str, join: Join) -> str:
    vendor = blueprint.size.gpu_vendor
    boot = Boot(
        name=name,
        distribution=blueprint.image.distribution.lower(),
        driver=vendor if blueprint.install_driver and vendor in DRIVERS else "",
        gpu_model=blueprint.size.gpu_model,
        gpus=blueprint.size.gpus,
        volumes=[
            Mount(provider.volume_device(name, index), volume.filesystem, volume.mount_path)
            for index, volume in enumerate(blueprint.volumes)
        ],
        provider_id_format=provider.provider_id_format,
        labels=blueprint.labels | {MACHINE_LABEL: name},
        taints=blueprint.taints,
        **msgspec.structs.asdict(join),
    )
    return user_data(boot)


def user_data(boot: Boot) -> str:
    config = {
        "write_files": [
            {"path": SETTINGS_PATH, "permissions": "0600", "content": json.dumps(msgspec.to_builtins(boot))},
            {"path": ARCHIVE_PATH, "encoding": "gz+b64", "content": _packed_program()},
        ],
        "runcmd": [["tar", "-xmf", ARCHIVE_PATH, "-C", FOLDER], ["python3", PROGRAM_PATH]],
    }
    return "#cloud-config\n" + yaml.safe_dump(config, sort_keys=False)


def ca_hash(method: JoinMethod, ca_pem: str) -> str:
    """What the joining machine pins, so that it sends its token to the right cluster only."""
    certificates = x509.load_pem_x509_certificates(ca_pem.encode())
    if method == "kubeadm":
        pinned = certificates[0].public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    elif len(certificates) == 1:
        pinned = certificates[0].public_bytes(Encoding.PEM)
    else:
        # With a chain of its own, k3s pins the root.
        root = next((found for found in certificates if found.issuer == found.subject), certificates[-1])
        pinned = root.public_bytes(Encoding.DER)
    return hashlib.sha256(pinned).hexdigest()


@cache
def _packed_program() -> str:
    """As plain text it would take all of the 16 KB that EC2 allows."""
    files = sorted((settings.TEMPLATES_DIR / "cloud-init").glob("*.py"))
    packed = tar_of({file.name: file.read_bytes() for file in files})
    return base64.b64encode(gzip.compress(packed, mtime=0)).decode()
