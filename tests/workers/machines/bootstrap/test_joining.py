import json
import subprocess
import tomllib

import pytest
import yaml

from controlplane.processes import programs
from tests.workers.machines.bootstrap.host import CONTAINERD_DEFAULTS, GPU_IMAGE, boot
from workers.providers import PROVIDERS


def test_kubeadm_joins_with_the_token_the_pinned_ca_labels_taints_and_provider_id(host):
    host.boot(boot(), GPU_IMAGE)

    config = json.loads(host.read("etc/gpuplane/kubeadm.json"))
    assert host.commands[-1] == ["kubeadm", "join", "--config", "/etc/gpuplane/kubeadm.json"]
    assert config["discovery"]["bootstrapToken"] == {
        "apiServerEndpoint": "cluster.example:6443",
        "token": "abcdef.0123456789abcdef",
        "caCertHashes": ["sha256:ab12"],
    }
    assert config["nodeRegistration"]["taints"] == boot().taints
    assert config["nodeRegistration"]["kubeletExtraArgs"] == [
        {"name": "provider-id", "value": "aws:///us-east-1a/i-1"},
        {"name": "node-labels", "value": "team=no,tier=010"},
    ]
    assert "/v1.34/" in host.read("etc/apt/sources.list.d/kubernetes.list")
    assert "0123456789abcdef" not in str(host.commands)


@pytest.mark.live
@pytest.mark.parametrize(("version", "api"), [("v1.30.2", "v1beta3"), ("v1.31.0", "v1beta4")])
def test_the_real_kubeadm_accepts_the_configuration_for_each_version(host, version, api):
    host.boot(boot(version=version, server="127.0.0.1:6443"))
    kubeadm, config = programs.find("kubectl").with_name("kubeadm"), host.root / "etc/gpuplane/kubeadm.json"

    checked = subprocess.run([kubeadm, "config", "validate", "--config", config], capture_output=True)

    assert checked.returncode == 0, checked.stderr
    assert json.loads(config.read_text())["apiVersion"] == f"kubeadm.k8s.io/{api}"


def test_k3s_joins_at_the_clusters_version(host):
    provider_id_format = PROVIDERS["digitalocean"].provider_id_format
    host.boot(boot(method="k3s", version="v1.34.3+k3s1", provider_id_format=provider_id_format), GPU_IMAGE)

    assert yaml.safe_load(host.read("etc/rancher/k3s/config.yaml")) == {
        "server": "https://cluster.example:6443",
        "token": "K10ab12::abcdef.0123456789abcdef",
        "node-name": "burst-1",
        "node-label": ["team=no", "tier=010"],
        "node-taint": ["gpu=yes:NoSchedule"],
        "kubelet-arg": ["provider-id=digitalocean://i-1"],
        "default-runtime": "nvidia",
    }
    assert host.environment["INSTALL_K3S_VERSION"] == "v1.34.3+k3s1"


@pytest.mark.parametrize("containerd", ["1.6.20", "1.7.24", "2.2.1"])
def test_an_image_that_has_everything_joins_with_no_download(host, containerd):
    host.containerd_versions["image"] = containerd

    host.boot(boot(driver=""), ("kubeadm", "containerd"))

    assert not {"apt-get", "apt-cache", "curl"} & {command[0] for command in host.commands}
    assert host.commands[-1][:2] == ["kubeadm", "join"]


@pytest.mark.parametrize("present", [(), ("kubeadm",)])
@pytest.mark.parametrize(("version", "needs_it"), [("v1.30.2", True), ("v1.31.14", True), ("v1.32.0", False)])
def test_conntrack_is_installed_for_a_kubeadm_that_insists_on_it(host, present, version, needs_it):
    host.boot(boot(version=version), present)

    assert ("conntrack" in host.installed()) == needs_it


@pytest.mark.parametrize(
    ("version", "in_image", "in_distribution", "installed"),
    [
        ("v1.34.3", None, "1.6.20", ["containerd.io"]),
        ("v1.34.3", None, "1.7.24", ["containerd"]),
        ("v1.34.3", "1.6.20", "1.6.20", ["containerd.io"]),
        ("v1.36.1", "1.7.24", "1.7.24", []),
        ("v1.37.0", "1.7.24", "1.7.24", ["containerd.io"]),
        ("v1.37.0", "1.7.24", "2.1.3", ["containerd"]),
    ],
)
def test_containerd_is_new_enough_for_the_cluster_and_for_cdi(
    host, version, in_image, in_distribution, installed
):
    host.containerd_versions |= {"image": in_image, "containerd": in_distribution}

    host.boot(boot(version=version), (*GPU_IMAGE, "curl", "kubeadm", *["containerd"] * bool(in_image)))

    assert host.installed() == installed
    assert any("docker.com" in url for url in host.downloaded()) == (installed == ["containerd.io"])


def test_a_machine_whose_containerd_stays_too_old_does_not_join(host):
    host.output["containerd --version"] = "containerd github.com/containerd/containerd v1.7.2"

    with pytest.raises(SystemExit, match="older containerd"):
        host.boot(boot(version="v1.37.0"), ["containerd"])


@pytest.mark.parametrize(
    "default", [CONTAINERD_DEFAULTS, CONTAINERD_DEFAULTS.replace("SystemdCgroup", "Other")]
)
def test_containerd_gets_cdi_and_systemds_cgroups_whether_or_not_its_defaults_name_them(host, default):
    host.output["containerd config default"] = default

    host.boot(boot(driver=""))

    cri = tomllib.loads(host.read("etc/containerd/config.toml"))["plugins"]["cri"]
    assert cri["enable_cdi"] is True
    assert cri["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"] is True


def test_debians_containerd_looks_for_network_plugins_where_they_install_themselves(host):
    host.output["containerd config default"] = '[plugins.cri.cni]\nbin_dir = "/usr/lib/cni"\n'

    host.boot(boot(driver=""))

    cni = tomllib.loads(host.read("etc/containerd/config.toml"))["plugins"]["cri"]["cni"]
    assert cni["bin_dir"] == "/opt/cni/bin"


def test_the_images_own_containerd_config_is_kept_beside_ours_even_after_a_second_run(host):
    host.put("etc/containerd/config.toml", 'root = "/data/containerd"\n')
    host.path("etc/containerd/config.toml").chmod(0o600)

    for _ in range(2):
        host.boot(boot(driver=""), ("kubeadm", "containerd"))

    original = host.path("etc/containerd/config.toml.original")
    assert (original.read_text(), original.stat().st_mode & 0o777) == ('root = "/data/containerd"\n', 0o600)
    assert "/data" not in host.read("etc/containerd/config.toml")
