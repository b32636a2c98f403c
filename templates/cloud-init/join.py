"""Runs once on a new machine, as root: mounts its volumes, readies its GPUs and joins the cluster.

The files in this folder are the same for every machine. All that differs is data in machine.json, and no
shell ever reads it. They run on the image's own Python, which may be 3.8.
"""

import json

import amd
import host
import k3s
import kubeadm
import nvidia
import nvidia_toolkit
import volumes


def main() -> None:
    machine = json.loads(host.read("/etc/gpuplane/machine.json"))
    for volume in machine["volumes"]:
        volumes.mount(volume)
    if machine["driver"] == "nvidia":
        nvidia.install(machine["gpu_model"], machine["gpus"])
    if machine["driver"] == "amd":
        amd.install()
    nvidia_toolkit.restrict()
    instance = json.loads(host.read("/run/cloud-init/instance-data.json"))["v1"]
    kubelet = {
        "provider-id": machine["provider_id_format"].format(
            instance_id=instance["instance_id"], zone=instance.get("availability_zone")
        ),
        "node-labels": ",".join(f"{key}={value}" for key, value in machine["labels"].items()),
    }
    {"kubeadm": kubeadm.join, "k3s": k3s.join}[machine["method"]](machine, kubelet)


if __name__ == "__main__":
    main()
