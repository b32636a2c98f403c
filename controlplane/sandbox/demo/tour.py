"""What the demo prints once it is ready. Each command stands alone, so that any line can be pasted."""

import json
import shlex
import shutil
from pathlib import Path

from controlplane.processes import programs
from controlplane.sandbox import manifests
from controlplane.sandbox.kube import Json


def text(summary: Json, folder: Path, *, vms: bool, spot: bool = False, images: bool = False) -> str:
    url = summary["url"]
    logins = {"Admin ": summary["admin"], "Tenant": summary.get("member")}
    lines = [
        "",
        "gpuplane is running. Kubernetes is real.",
        "Kubelets, KubeVirt, CDI, the load balancer and the cloud are stand-ins.",
        "",
        *(
            f"  {who}  {url}/admin/   user {login['username']}, password {login['password']}"
            for who, login in logins.items()
            if login
        ),
        f"  API     {url}/api/docs/",
        f"  Tokens  {folder / 'demo.json'}",
        f"  Logs    {folder / 'logs'}",
    ]
    for comment, commands in steps(summary, vms=vms, spot=spot, images=images).items():
        lines += ["", f"# {comment}", *commands]
    return "\n".join([*lines, "", "Ctrl-C stops everything."])


def steps(summary: Json, *, vms: bool, spot: bool = False, images: bool = False) -> dict[str, list[str]]:
    def curl(token: str, route: str, body: Json | None = None) -> str:
        data = ["-H", "Content-Type: application/json", "-d", json.dumps(body)] if body else []
        url = f"{summary['url']}/api/v1/{route}"
        return shlex.join(["curl", "-sSw", r"\n", "-H", f"Authorization: Bearer {token}", *data, url])

    def kubectl(arguments: str) -> str:
        program = "kubectl" if shutil.which("kubectl") else str(programs.find("kubectl"))
        return f"{shlex.join([program, '--kubeconfig', summary['kubeconfig']])} {arguments}"

    hoster = summary["hoster_token"]
    if "tenant_tokens" not in summary:
        return {"The cluster is enrolled, and empty": [curl(hoster, "clusters/"), kubectl("get namespaces")]}
    acme, globex = (summary["tenant_tokens"][tenant] for tenant in ("acme", "globex"))
    tour = {}
    if images:
        vm = {"name": "sketch", "gpu_class": "l40s", "count": 1, "image": "ubuntu", "ssh_keys": ["example"]}
        tour["As the tenant acme, create a VM. Nothing boots here, so nothing answers at its SSH address"] = [
            curl(acme, "vms/", vm),
            curl(acme, "vms/?name=sketch"),
        ]
    tour |= {
        "As the tenant acme, see what is free and hold an H100": [
            curl(acme, "gpu-classes/"),
            curl(acme, "gpu-devices/", {"name": "first", "gpu_class": "h100", "count": 1}),
        ],
        "Start a pod on it": [
            kubectl(f"-n acme run hello --image={manifests.IMAGE} --annotations=gpuplane.io/devices=first"),
            kubectl("-n acme wait pod/hello --for=condition=Ready --timeout=60s"),
            curl(acme, "gpu-devices/?name=first"),
        ],
        "acme holds both L4s and runs nothing on them, so globex's notebook waits, and is told why": [
            kubectl("get pods -A -o wide"),
            curl(globex, "workloads/?name=notebook"),
        ],
    }
    tour["The A100s come from DRA. One pod has a claim of its own, and gpuplane made the other's"] = [
        kubectl("-n acme get resourceclaims")
    ]
    if spot:
        take_back = f"-n acme run mine --image={manifests.IMAGE} --annotations=gpuplane.io/devices=reserve"
        tour["acme lends its L4s, and earns from globex's spot pod. Take them back by starting a pod"] = [
            curl(globex, "workloads/?spot=true"),
            curl(acme, "earnings/"),
            kubectl(take_back),
            kubectl("-n acme wait pod/mine --for=condition=Ready --timeout=60s"),
            curl(globex, "events/?reason=Reclaimed"),
        ]
    if vms:
        tour["acme's stopped VM has kept its two L40S. Start it"] = [
            kubectl("""-n acme patch vm workstation --type=merge -p '{"spec": {"runStrategy": "Always"}}'"""),
            kubectl("-n acme wait vm/workstation --for=condition=Ready --timeout=60s"),
        ]
    # A folder from an earlier release has no such tenant.
    if hooli := summary["tenant_tokens"].get("hooli"):
        wanted = "gpu_class=h200&nodes=4&gpus_per_node=8&hours=336&same_fabric=true"
        tour[
            "hooli runs a Job in one reservation and has booked another. Find it four nodes for two weeks"
        ] = [
            curl(hooli, "reservations/"),
            curl(hooli, f"reservations/slots/?{wanted}"),
        ]
    return tour | {
        "As the hoster, see what everyone owes, last month's statements, and the budgets": [
            curl(hoster, "usage/summary/"),
            curl(hoster, "statements/"),
            curl(hoster, "budgets/"),
        ]
    }
