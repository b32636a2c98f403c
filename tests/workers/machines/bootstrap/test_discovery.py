import pytest

from workers.machines.bootstrap import discovery


@pytest.mark.parametrize(
    ("version", "chosen", "method"),
    [
        ("v1.34.3", "", "kubeadm"),
        ("v1.34.3+k3s1", "", "k3s"),
        ("v1.34.3", "k3s", "k3s"),
        ("v1.33.1-eks-b9364f6", "kubeadm", "kubeadm"),
    ],
)
def test_the_method_is_the_pools_or_else_goes_by_the_version(version, chosen, method):
    assert discovery.join_method(version, chosen) == method


@pytest.mark.parametrize("chosen", ["", "k3s"])
@pytest.mark.parametrize(
    ("version", "name"),
    [
        ("v1.33.4+rke2r1", "RKE2"),
        ("v1.33.4+k0s", "k0s"),
        ("v1.33.1-eks-b9364f6", "EKS"),
        ("v1.33.4-gke.1172000", "GKE"),
    ],
)
def test_a_cluster_that_is_joined_in_another_way_is_named(version, name, chosen):
    with pytest.raises(discovery.CannotJoin, match=f"one of {name}"):
        discovery.join_method(version, chosen)


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("https://API.example/", "api.example:443"),
        ("https://api.example:443", "api.example:443"),
        ("https://127.0.0.1:", "127.0.0.1:443"),
        ("https://[::1]:", "[::1]:443"),
        ("https://[::1]:6443/path", "[::1]:6443"),
        ("api.example:6443", "api.example:6443"),
    ],
)
def test_an_address_is_the_same_however_it_is_written(url, address):
    assert discovery.address(url) == address
