"""The address guard's decisions. Nothing here looks up a name or opens a socket."""

from ipaddress import ip_address, ip_network

import pytest
from django.core.exceptions import ImproperlyConfigured

from controlplane import environment
from tenants.webhooks import guard

PUBLIC = (
    "93.184.216.34",
    "2606:2800:220:1::1",
    "::ffff:93.184.216.34",
    "64:ff9b::5db8:d822",
    "2002:5db8:d822::1",
)
NOT_PUBLIC = (
    *("0.0.0.0", "127.0.0.1", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1"),
    *(
        "192.0.0.192",
        "192.0.2.1",
        "192.88.99.1",
        "198.18.0.1",
        "168.63.129.16",
        "224.0.0.1",
        "255.255.255.255",
    ),
    *("::", "::1", "fe80::1", "fec0::1", "fd00::1", "ff0e::1", "2001:db8::1", "2001::1", "3fff::1"),
    *("::ffff:10.0.0.1", "::10.0.0.1", "::ffff:0:a00:1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:a00:1::1"),
)


def allows(*answers, networks=()):
    return guard.allows(map(ip_address, answers), [*map(ip_network, networks)])


def test_only_public_addresses_are_allowed_in_whatever_form():
    assert [address for address in (*PUBLIC, *NOT_PUBLIC) if allows(address)] == list(PUBLIC)


def test_one_private_answer_spoils_a_host():
    assert allows(*PUBLIC)
    assert not allows(*PUBLIC, "10.0.0.1")


def test_a_listed_network_is_allowed_in_every_form_and_no_other_is():
    listed = ["10.0.0.0/24", "fd00::/64"]

    assert allows("10.0.0.1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "fd00::1", *PUBLIC, networks=listed)
    assert not any(allows(each, networks=listed) for each in ("10.0.1.1", "fd01::1", "127.0.0.1"))


def test_allowing_all_of_ipv6_opens_no_way_into_ipv4():
    assert not allows("::ffff:127.0.0.1", networks=["::/0"])


def test_the_setting_lists_networks_and_names_one_that_is_wrong(monkeypatch):
    name = "GPUPLANE_WEBHOOK_NETWORKS"
    monkeypatch.setenv(name, "10.1.0.0/16, ::1")
    assert environment.networks(name) == [ip_network("10.1.0.0/16"), ip_network("::1/128")]

    monkeypatch.setenv(name, "10.1.0.1/16")
    with pytest.raises(ImproperlyConfigured, match=f"{name} must list networks.*10.1.0.1/16 has host bits"):
        environment.networks(name)
