import platform

import pytest

from tests.workers.machines.bootstrap.host import GPU_IMAGE, boot

FABRIC = (
    "    GPU Fabric GUID : N/A\n    Fabric\n        State  : {}\n        Status : {}\n        CliqueId : 0\n"
)
START_FABRIC_MANAGER = ["systemctl", "enable", "--now", "nvidia-fabricmanager"]


@pytest.mark.parametrize(
    ("distribution", "repository"), [("ubuntu", "/ubuntu2404/"), ("debian", "/debian12/")]
)
def test_the_driver_is_installed_from_the_distributions_repository(host, distribution, repository):
    host.boot(boot(distribution=distribution))

    assert {"nvidia-open", "nvidia-container-toolkit"} <= set(host.installed())
    assert any(repository in command[-1] for command in host.commands if command[0] == "curl")


@pytest.mark.parametrize(("fields", "present"), [({}, GPU_IMAGE), ({"driver": ""}, ())])
def test_no_driver_is_installed_where_the_image_has_one_or_the_pool_wants_none(host, fields, present):
    host.boot(boot(**fields), present)

    assert not [package for package in host.installed() if "nvidia" in package or "cuda" in package]


@pytest.mark.parametrize(
    ("method", "start"), [("kubeadm", "kubeadm join"), ("k3s", "sh /run/install-k3s.sh")]
)
@pytest.mark.parametrize(("driver", "present"), [("nvidia", ()), ("nvidia", GPU_IMAGE), ("", GPU_IMAGE)])
def test_the_toolkit_stops_taking_a_containers_word_before_the_machine_joins(
    host, method, start, driver, present
):
    host.boot(boot(method=method, driver=driver), present)

    settings = [
        command[-1] for command in host.commands if command[:3] == ["nvidia-ctk", "config", "--in-place"]
    ]
    assert settings == [
        "accept-nvidia-visible-devices-envvar-when-unprivileged=false",
        "accept-nvidia-visible-devices-as-volume-mounts=true",
    ]
    assert host.position("nvidia-ctk config") < host.position(start)


@pytest.mark.parametrize("present", [GPU_IMAGE, ["nvidia-container-runtime"]])
def test_a_machine_whose_toolkit_cannot_be_restricted_does_not_join(host, present):
    host.output["nvidia-ctk config"] = None

    with pytest.raises(SystemExit, match=r"nvidia-ctk failed|too old"):
        host.boot(boot(driver=""), present)

    assert "kubeadm" not in [command[0] for command in host.commands]


@pytest.mark.parametrize("model", ["M60", "V100"])
def test_a_gpu_from_before_turing_gets_the_last_driver_that_knows_it(host, model):
    host.boot(boot(gpu_model=model))

    drivers = [name for name in host.installed() if "driver" in name or name == "nvidia-open"]
    assert drivers == ["nvidia-driver-pinning-580", "cuda-drivers-580"]
    # The pin works only on a later run of apt.
    assert not any(set(drivers) <= set(command) for command in host.commands)


@pytest.mark.parametrize(
    ("gpus", "cpu", "is_off"), [(1, "x86_64", True), (8, "x86_64", False), (1, "aarch64", False)]
)
def test_a_lone_gpu_does_not_look_for_its_boards_switches(host, monkeypatch, gpus, cpu, is_off):
    monkeypatch.setattr(platform, "machine", lambda: cpu)

    host.boot(boot(gpus=gpus))

    assert host.path("etc/modprobe.d/lone-gpu.conf").exists() == is_off


@pytest.mark.parametrize(
    ("driver", "package"),
    [
        ("590.48.01", "nvidia-fabricmanager=590.48.01-*"),
        ("570.172.08", "nvidia-fabricmanager-570=570.172.08-*"),
    ],
)
def test_a_machine_with_nvswitches_runs_the_fabric_manager_of_its_drivers_version(host, driver, package):
    host.put("proc/driver/nvidia-nvswitch/devices/0000:05:00.0")
    host.output["nvidia-smi --query-gpu=driver_version"] = f"{driver}\n{driver}"

    host.boot(boot(), GPU_IMAGE)

    assert package in host.installed()
    assert "nvlsm" not in host.installed()
    assert START_FABRIC_MANAGER in host.commands


def test_an_images_own_fabric_manager_is_only_started(host):
    host.put("proc/driver/nvidia-nvswitch/devices/0000:05:00.0")

    host.boot(boot(), (*GPU_IMAGE, "nv-fabricmanager", "kubeadm", "containerd"))

    assert host.installed() == []
    assert START_FABRIC_MANAGER in host.commands


@pytest.mark.parametrize(
    ("product_data", "is_bridge"), [("ConnectX-7 SMDL=SW_MNG", True), ("ConnectX-7", False)]
)
def test_blackwells_switches_get_the_subnet_manager_and_its_modules_first(host, product_data, is_bridge):
    host.put("sys/bus/pci/devices/0000:05:00.0/vendor", "0x15b3\n")
    host.put("sys/bus/pci/devices/0000:05:00.0/vpd", product_data)
    host.output["modinfo"] = None

    host.boot(boot(gpu_model="B200"))

    needed = {"nvlsm", "infiniband-diags", f"linux-modules-extra-{platform.release()}"}
    assert needed & set(host.installed()) == (needed if is_bridge else set())
    assert (START_FABRIC_MANAGER in host.commands) == is_bridge
    if is_bridge:
        assert host.position("modprobe -a mlx5_ib ib_umad") < host.commands.index(START_FABRIC_MANAGER)


def test_a_machine_joins_only_once_every_gpu_is_in_its_fabric(host):
    done, waiting = FABRIC.format("Completed", "Success"), FABRIC.format("In Progress", "N/A")
    reports = [waiting + waiting, done + waiting, done + done]
    host.output["nvidia-smi -q"] = lambda: reports.pop(0)

    host.boot(boot(), GPU_IMAGE)

    assert reports == []
    assert host.position("nvidia-smi -q") < host.position("kubeadm join")


@pytest.mark.parametrize("fabric", [("In Progress", "N/A"), ("Not Started", "N/A"), ("Completed", "Timeout")])
def test_a_machine_whose_fabric_never_comes_up_says_so_and_does_not_join(host, fabric):
    host.output["nvidia-smi -q"] = FABRIC.format(*fabric)

    with pytest.raises(SystemExit, match=f"fabric is still {fabric[0]}"):
        host.boot(boot(), GPU_IMAGE)


def test_a_gpu_with_no_fabric_waits_for_none(host):
    host.output["nvidia-smi -q"] = FABRIC.format("N/A", "N/A")

    host.boot(boot(gpu_model="L40S"), GPU_IMAGE)

    assert host.commands.count(["nvidia-smi", "-q"]) == 1


def bind_amd_gpu(host):
    host.put("sys/bus/pci/drivers/amdgpu/0000:83:00.0")
    return ""


def test_debian_gets_amds_firmware_from_the_component_that_has_it(host):
    host.output["modprobe amdgpu"] = lambda: bind_amd_gpu(host)

    host.boot(boot(driver="amd", distribution="debian"))

    source = host.read("etc/apt/sources.list.d/component-non-free-firmware.list")
    assert source.split()[-2:] == ["bookworm", "non-free-firmware"]
    assert "firmware-amd-graphics" in host.installed()


def test_ubuntu_gets_amds_driver_from_its_kernels_extra_modules(host):
    host.output |= {"modinfo": None, "modprobe amdgpu": lambda: bind_amd_gpu(host)}

    host.boot(boot(driver="amd"))

    assert {f"linux-modules-extra-{platform.release()}", "linux-firmware"} <= set(host.installed())


def test_an_image_whose_amd_driver_works_is_left_alone(host):
    bind_amd_gpu(host)

    host.boot(boot(driver="amd"), ("kubeadm", "containerd"))

    assert host.installed() == []
    assert "amdgpu" not in str(host.commands)


@pytest.mark.parametrize(("module", "cause"), [(None, "has no amdgpu"), ("amdgpu.ko", "took no GPU")])
def test_a_kernel_that_cannot_drive_amds_gpus_says_so_and_does_not_join(host, module, cause):
    host.output["modinfo"] = module

    with pytest.raises(SystemExit, match=cause):
        host.boot(boot(driver="amd", distribution="debian"))
