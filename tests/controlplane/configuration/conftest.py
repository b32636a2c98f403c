import io
from pathlib import Path

import pytest
from django.core.management import call_command

from controlplane.sandbox.digitalocean.server import StandIn
from workers.clouds import credentials


@pytest.fixture(scope="module")
def digitalocean():
    with StandIn("cloud-token") as stand_in:
        yield stand_in


@pytest.fixture
def example(east, digitalocean):
    """The text of hoster.yaml, with what it refers to in place."""
    access = {
        "provider": "digitalocean",
        "endpoint": digitalocean.endpoint,
        "secrets": {"token": "cloud-token"},
    }
    credentials.create(name="cloud", actor="test", **access)
    return Path(__file__).with_name("hoster.yaml").read_text()


@pytest.fixture
def apply(db, tmp_path, monkeypatch):
    """Applies a text as hoster.yaml, and returns what the command printed."""
    monkeypatch.chdir(tmp_path)

    def run(text, *options):
        Path("hoster.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        call_command("apply", "-f", "hoster.yaml", *options, stdout=(printed := io.StringIO()))
        return printed.getvalue()

    return run


@pytest.fixture
def export(db):
    def run():
        call_command("export", stdout=(printed := io.StringIO()))
        return printed.getvalue()

    return run
