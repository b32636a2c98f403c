import io
from pathlib import Path

import pytest
from django.core.management import call_command

from tests.factories import CloudCredentialFactory


@pytest.fixture
def example(east):
    """The text of hoster.yaml, with what it refers to in place."""
    CloudCredentialFactory(name="cloud")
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
