"""Says what `./run test --machine` needs, and installs the programs that are missing."""

import os
import platform
import shutil
import subprocess
import sys

PACKAGES = {
    "qemu-system-x86_64": "qemu-system-x86",
    "socat": "socat",
    "mmdebstrap": "mmdebstrap",
    "mkfs.ext4": "e2fsprogs",
    "buildah": "buildah",
    "podman": "podman",
    "runc": "runc",
    "catatonit": "catatonit",
}
NEEDS = (
    "This run needs root on x86-64 Linux, a Debian mirror, 5 GB of memory and 10 GB of disk, "
    f"and the programs of these Debian packages: {', '.join(PACKAGES.values())}."
)


def main():
    print(NEEDS, file=sys.stderr)
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        sys.exit(f"This is {platform.system()} on {platform.machine()}.")
    if os.geteuid():
        sys.exit("You are not root, who alone can make a root file system with its owners and devices.")
    if not (missing := [package for program, package in PACKAGES.items() if not shutil.which(program)]):
        return
    if not shutil.which("apt-get"):
        sys.exit(f"There is no apt-get here, so install these yourself: {', '.join(missing)}.")
    for arguments in (["update"], ["install", "--yes", "--no-install-recommends", *missing]):
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        if subprocess.run(["apt-get", *arguments], env=environment, timeout=1800).returncode:
            sys.exit(f"apt-get could not install {', '.join(missing)}.")


if __name__ == "__main__":
    main()
