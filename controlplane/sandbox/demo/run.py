"""Starts the demo, or resumes it, and keeps it running."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from controlplane.processes.process import StartError
from controlplane.processes.secrets import write_private
from controlplane.processes.supervisor import sole_use_of, supervise
from controlplane.sandbox.cloud import cloud_stand_in
from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.demo import example, tour
from controlplane.sandbox.installation import CLUSTER_NAME, Installation
from controlplane.sandbox.kube import Json
from controlplane.sandbox.state import State

# Variables that say where an installation is and what its secrets are. The demo has its own.
NOT_PASSED_ON = (
    *("GPUPLANE_STATE_DIR", "GPUPLANE_SECRET_KEY", "GPUPLANE_ENCRYPTION_KEYS", "GPUPLANE_METRICS_TOKEN"),
    *("GPUPLANE_URL", "GPUPLANE_BIND", "GPUPLANE_ADMISSION_URL", "GPUPLANE_ADMISSION_BIND"),
)
WRITTEN_NAMES = ("gpuplane", "kubeconfig", "kubernetes", "redis.conf", "secrets")
OWNER = "owner@acme.example"
ADD_PAST = f"from controlplane.sandbox.demo import past; past.record({CLUSTER_NAME!r})"
ADD_OWNER = """
from os import environ
from django.contrib.auth.models import User
from tenants import models, users
email = environ["EMAIL"]
user = User.objects.filter(username=email).first() or users.create_without_rights(email, email, environ["PASSWORD"])
for tenant in models.Tenant.objects.filter(name="acme"):
    models.Membership.objects.get_or_create(user=user, tenant=tenant, role="owner")
"""


def run_demo(folder: Path, port: int, *, empty: bool, kubevirt: bool, say: Callable[[str], None]) -> NoReturn:
    summary_path = folder / "demo.json"
    with sole_use_of(folder), ExitStack() as cleanup:
        summary_path.unlink(missing_ok=True)
        state = State(folder / "demo")
        if not state.get("folder claimed"):
            require_nothing_to_overwrite(folder)
            state.set("folder claimed", True)
        empty = state.keep("empty", lambda: empty)

        say("Starting etcd, kube-apiserver, kube-scheduler and kube-controller-manager")
        cluster = cleanup.enter_context(ControlPlane(folder, kubevirt=kubevirt))
        cloud_process, cloud = cloud_stand_in(cluster, folder)
        cleanup.callback(cloud_process.stop)
        cloud_process.launch()

        say("Starting gpuplane")
        product = Installation(folder, cluster, port=port, env=passed_on_settings())
        claim_database(product, state)
        cleanup.enter_context(product)
        cloud_process.wait_until_ready()
        summary: Json = {
            "url": product.url,
            "cluster": CLUSTER_NAME,
            "kubeconfig": str(cluster.kubeconfig),
            "hoster_token": product.api.token,
            "metrics_token": product.metrics_token,
            "admin": state.keep("admin", lambda: create_admin(product, state.password("admin"))),
            "cloud": cloud,
        }
        if kubevirt and not state.get("reachable VMs"):
            product.api.patch(f"clusters/{CLUSTER_NAME}", ssh_service_type="LoadBalancer")
            state.set("reachable VMs", True)
        if not empty:
            if not state.get("tenant tokens"):
                say("Loading the example hoster")
                state.set("tenant tokens", example.load(product.api, cluster.kube, cloud, vms=kubevirt))
                state.set("needs a past", True)
            # A folder from an earlier release has a past of its own.
            if state.get("needs a past"):
                product.manage("shell", "--no-imports", "--command", ADD_PAST)
                example.add_billing(product.api)
                state.set("needs a past", False)
            summary["tenant_tokens"] = state.get("tenant tokens")
            summary["member"] = state.keep("member", lambda: create_owner(product, state.password("member")))

        # A folder from an earlier release has no lent hold.
        lends = bool(product.api.list("gpu-devices", tenant="acme", name="reserve", lend="true"))
        say(tour.text(summary, folder, vms=kubevirt, spot=lends, images=bool(product.api.list("vm-images"))))
        cleanup.callback(summary_path.unlink, missing_ok=True)
        write_private(summary_path, json.dumps(summary, indent=2) + "\n")
        supervise([*cluster.processes.values(), cloud_process, *product.processes.values()])


def require_nothing_to_overwrite(folder: Path) -> None:
    for name in WRITTEN_NAMES:
        if (folder / name).exists():
            raise StartError(
                f"{folder} is not a demo's folder, and has its own {name}. Choose another --state."
            )


def passed_on_settings() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name == "DATABASE_URL" or (name.startswith("GPUPLANE_") and name not in NOT_PASSED_ON)
    }


def claim_database(product: Installation, state: State) -> None:
    """DATABASE_URL may be left over from a real installation, whose machines the demo would then manage."""
    url = product.env.get("DATABASE_URL", "")
    if state.get("database") is None and url and "[X]" in product.manage("showmigrations"):
        raise StartError("DATABASE_URL names a database that is in use. Unset it, or name an empty one.")
    if state.keep("database", lambda: url) != url:
        raise StartError(
            "This demo began with another DATABASE_URL. Use the same, or choose another --state."
        )


def create_admin(product: Installation, password: str) -> Json:
    product.manage(
        *("createsuperuser", "--noinput", "--username=admin", "--email=admin@example.com"),
        env={"DJANGO_SUPERUSER_PASSWORD": password},
    )
    return {"username": "admin", "password": password}


def create_owner(product: Installation, password: str) -> Json:
    """Of acme. An invitation would need a browser."""
    product.manage(
        "shell", "--no-imports", "--command", ADD_OWNER, env={"EMAIL": OWNER, "PASSWORD": password}
    )
    return {"username": OWNER, "password": password, "tenant": "acme"}
