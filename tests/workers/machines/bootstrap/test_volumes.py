import pytest

from tests.workers.machines.bootstrap.host import boot
from workers.machines.bootstrap import cloudinit


@pytest.mark.parametrize("filesystem", ["ext4", "xfs"])
def test_an_empty_volume_is_formatted_and_mounted(host, filesystem):
    for disk, name in (("/dev/nvme0n1", "sda1"), ("/dev/nvme1n1", "/dev/sdf")):
        host.put(disk)
        host.output[disk] = name
    host.output["blkid"] = "1234"

    host.boot(boot(volumes=[cloudinit.Mount("/dev/sdf", filesystem, "/data")]))

    assert [f"mkfs.{filesystem}", "/dev/nvme1n1"] in host.commands
    assert host.read("etc/fstab") == f"UUID=1234 /data {filesystem} defaults,nofail 0 2\n"
    assert ["mount", "/data"] in host.commands


def test_a_volume_with_a_filesystem_is_not_formatted(host):
    host.put("/dev/disk/by-id/volume")
    host.output["lsblk"] = "ext4"

    host.boot(boot(volumes=[cloudinit.Mount("/dev/disk/by-id/volume", "ext4", "/data")]))

    assert "mkfs.ext4" not in [command[0] for command in host.commands]
