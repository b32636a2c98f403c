import ast
import hashlib
import json
from datetime import UTC, datetime

import msgspec
import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from tests.workers.machines.bootstrap.host import boot
from workers.machines.bootstrap import cloudinit
from workers.machines.pools.quotes import LONGEST_JOIN
from workers.providers import PROVIDERS


@pytest.mark.parametrize(
    "text", ["$(date)", "x\nruncmd: [date]", "{{ v1 }}", "'\"\\", "\u2028\0é", "a  b " * 50]
)
def test_any_text_arrives_as_the_same_data_and_changes_nothing_else(text):
    config = yaml.safe_load(cloudinit.user_data(boot(labels={text: text})))
    plain = yaml.safe_load(cloudinit.user_data(boot()))

    assert json.loads(config["write_files"][0].pop("content"))["labels"] == {text: text}
    del plain["write_files"][0]["content"]
    assert config == plain


def test_kubeadm_pins_the_public_key_and_k3s_the_file():
    key, name, now = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=ca"), datetime.now(UTC)
    pem = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now, now)
        .sign(key, None)
        .public_bytes(Encoding.PEM)
    )
    subject_public_key_info = bytes.fromhex("302a300506032b6570032100") + key.public_key().public_bytes_raw()

    assert cloudinit.ca_hash("kubeadm", pem.decode()) == hashlib.sha256(subject_public_key_info).hexdigest()
    assert cloudinit.ca_hash("k3s", pem.decode()) == hashlib.sha256(pem).hexdigest()


@pytest.mark.parametrize("provider", PROVIDERS.values())
def test_the_user_data_of_a_pool_with_every_volume_and_many_labels_and_taints_fits(provider):
    largest = boot(
        name="m" * 40,
        volumes=[cloudinit.Mount("/dev/sdf", "ext4", "/" + "d" * 60)] * provider.max_volumes,
        labels={f"example.com/{number:030}": "v" * 63 for number in range(30)},
        taints=[{"key": "k" * 63, "value": "v" * 63, "effect": "NoSchedule"}] * 8,
        **msgspec.structs.asdict(LONGEST_JOIN),
    )

    assert len(cloudinit.user_data(largest).encode()) <= provider.max_user_data_bytes


def test_the_program_has_no_syntax_that_an_old_images_python_lacks(settings):
    files = list((settings.TEMPLATES_DIR / "cloud-init").glob("*.py"))

    assert files
    for file in files:
        ast.parse(file.read_text(), file.name, feature_version=(3, 8))
