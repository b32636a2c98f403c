"""Keeps every test in this process away from real clouds, whatever credential it makes up."""

from urllib.parse import urlsplit

import pytest

from workers.providers import digitalocean, ec2, errors


@pytest.fixture(autouse=True, scope="session")
def only_clouds_on_loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for client in (digitalocean.client.Client, ec2.client.Client):
            patch.setattr(client, "request", on_loopback(client.request))
        yield


def on_loopback(request):
    def guarded(client, *arguments, **options):
        if urlsplit(client._access.endpoint).hostname != "127.0.0.1":
            raise errors.Unavailable("Tests reach only clouds on loopback.")
        return request(client, *arguments, **options)

    return guarded
