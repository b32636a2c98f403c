"""Every operation under /api/v1/, read from the URL configuration, and an example for each route.

A route that is added to the router fails `test_contract.py` until it has an entry in EXAMPLES.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from django.urls import URLResolver, get_resolver
from drf_spectacular.generators import SchemaGenerator

from clusters.models import Cluster, Namespace
from controlplane.api.router import router
from gpus.models import GPUClass
from tenants.models import Tenant
from tests import billed
from tests import factories as make
from tests.tenants.people import invited
from workers.models import VMImage

NODE = "gpu-node-1"


@dataclass(frozen=True)
class Owner:
    """Whose a row is, where it is, and what it is called."""

    tenant: Tenant
    cluster: Cluster
    gpu_class: GPUClass
    name: str

    def has(self, *fields):
        return {name: getattr(self, name) for name in fields}


@dataclass(frozen=True)
class Example:
    # Makes a row with every relation filled in, so that a query for each row would show.
    row: Callable
    # A create that succeeds for the hoster, and for globex if tenants may write here.
    body: dict = field(default_factory=dict)
    # Every tenant may read every row.
    is_public: bool = False


def _class(owner):
    gpu_class = make.GPUClassFactory(name=owner.name, node_selector={"kubernetes.io/hostname": NODE})
    make.ClassStatusFactory(gpu_class=gpu_class, cluster=owner.cluster, exclusions={NODE: 1})
    return gpu_class


def _tenant(owner):
    if owner.name == owner.tenant.name:
        return owner.tenant
    return make.TenantFactory(name=owner.name, parent=owner.tenant, default_cluster=owner.cluster)


def _reservation(owner):
    where = owner.has("tenant", "cluster", "gpu_class")
    reservation = make.ReservationFactory(**where, name=owner.name, fabric=NODE, booked_nodes=[NODE])
    make.DeviceFactory(**where, name=f"{owner.name}-1", reservation=reservation, reason="NoCapacity")
    return reservation


def _namespace(owner):
    return Namespace.objects.get_or_create(**owner.has("tenant", "cluster", "name"))[0]


def _tenant_without_budget(owner):
    """A tenant has only one of a kind."""
    return make.TenantFactory(parent=owner.tenant) if owner.tenant.budgets.exists() else owner.tenant


def _image():
    return VMImage.objects.filter(name="base").first() or make.VMImageFactory(name="base")


def _worker_pool(owner):
    return make.WorkerPoolFactory(
        namespace=_namespace(owner), **owner.has("gpu_class", "name"), gpus_per_worker=1
    )


EXAMPLES = {
    "clusters": Example(
        lambda o: make.ClusterFactory(name=o.name, default_tenant=o.tenant), {"name": "new"}, is_public=True
    ),
    "nodes": Example(lambda o: make.NodeFactory(cluster=o.cluster, name=o.name)),
    "incidents": Example(lambda o: make.AffectedDeviceFactory(**o.has("tenant", "cluster", "name")).incident),
    "tenants": Example(_tenant, {"name": "new"}),
    "members": Example(
        lambda o: invited(o.tenant, f"{o.name}@example.com"),
        {"tenant": "globex", "email": "new@example.com", "role": "member"},
    ),
    "namespaces": Example(
        lambda o: make.NamespaceFactory(**o.has("tenant", "cluster", "name")),
        {"tenant": "globex", "name": "new"},
    ),
    "tokens": Example(
        lambda o: make.TokenFactory(**o.has("tenant", "name")), {"tenant": "globex", "name": "new"}
    ),
    "gpu-classes": Example(
        _class,
        {
            "name": "new",
            "vendor": "amd",
            "model": "MI300X",
            "mode": "container",
            "resource_name": "amd.com/gpu",
        },
        is_public=True,
    ),
    "gpu-devices": Example(
        lambda o: make.DeviceFactory(**o.has("tenant", "cluster", "gpu_class", "name"), attached=True),
        {"tenant": "globex", "name": "new", "gpu_class": "a100-vm", "count": 1},
    ),
    "reservations": Example(
        _reservation,
        {"tenant": "globex", "name": "new", "gpu_class": "a100-vm", "namespace": "globex"}
        | {"nodes": 2, "gpus_per_node": 1},
    ),
    "workloads": Example(lambda o: make.WorkloadFactory(**o.has("tenant", "cluster", "name"))),
    "quotas": Example(
        lambda o: make.QuotaFactory(**o.has("tenant", "gpu_class")),
        {"tenant": "globex", "gpu_class": "a100-vm", "limit": 4},
    ),
    "prices": Example(
        lambda o: make.PriceFactory(**o.has("tenant", "gpu_class")),
        {"tenant": "globex", "gpu_class": "a100-vm", "price_per_gpu_hour": "1.10"},
    ),
    "usage": Example(lambda o: make.UsageFactory(tenant=o.tenant, device=o.name, ended_at=None)),
    "earnings": Example(lambda o: make.EarningFactory(tenant=o.tenant, device=o.name, ended_at=None)),
    "statements": Example(lambda o: billed.StatementFactory(tenant=o.tenant)),
    "adjustments": Example(
        lambda o: billed.AdjustmentFactory(tenant=o.tenant),
        {"tenant": "globex", "amount": "-5.00", "description": "Goodwill"},
    ),
    "budgets": Example(
        lambda o: billed.BudgetFactory(tenant=_tenant_without_budget(o), set_by_tenant=True),
        {"tenant": "globex", "amount": "900", "period": "prepaid", "action": "block"},
    ),
    "events": Example(lambda o: make.EventFactory(**o.has("tenant", "name"), detail=NODE)),
    "webhooks": Example(
        lambda o: make.WebhookFactory(tenant=o.tenant),
        {"tenant": "globex", "url": "https://hooks.invalid/new"},
    ),
    "kubeconfigs": Example(
        lambda o: make.KubeconfigFactory(
            namespace=_namespace(o), token=make.TokenFactory(**o.has("tenant", "name"))
        )
    ),
    "vm-images": Example(
        lambda o: make.VMImageFactory(name=o.name),
        {"name": "new", "url": "docker://registry.example/ubuntu", "user": "ubuntu"},
        is_public=True,
    ),
    "ssh-keys": Example(
        lambda o: make.SSHKeyFactory(**o.has("tenant", "name")),
        {"tenant": "globex", "name": "new", "public_key": make.public_key()},
    ),
    "vms": Example(
        lambda o: make.VMFactory(
            namespace=_namespace(o),
            **o.has("name"),
            gpu_class=o.gpu_class,
            image=_image(),
        ),
        {
            "tenant": "globex",
            "name": "new",
            "gpu_class": "a100-vm",
            "count": 1,
            "image": "base",
            "ssh_keys": ["own"],
        },
    ),
    "worker-pools": Example(
        _worker_pool,
        {"tenant": "globex", "namespace": "globex", "name": "new", "image": "example.com/app", "replicas": 1},
    ),
    "cloud-credentials": Example(
        lambda o: make.CloudCredentialFactory(name=o.name),
        {"name": "new", "provider": "digitalocean", "token": "secret"},
    ),
    "machine-pools": Example(
        lambda o: (
            make.MachineFactory(pool=make.MachinePoolFactory(**o.has("cluster", "gpu_class", "name"))).pool
        ),
        {"name": "new", "cluster": "east", "credential": "own", "replicas": 0}
        | {"region": "tor1", "instance_type": "gpu-h100x8-640gb", "image": "gpu-h100x8-base"},
    ),
    "machines": Example(lambda o: make.MachineFactory(name=o.name, node=NODE, pool__cluster=o.cluster)),
    "orphans": Example(lambda o: make.OrphanFactory(name=o.name)),
}


def furnish(owner, *, public=False):
    """One row on each route that is public, or on each that isn't."""
    return {route: each.row(owner) for route, each in EXAMPLES.items() if each.is_public == public}


VIEWS = {prefix: view for prefix, view, _ in router.registry}


@dataclass(frozen=True)
class Operation:
    method: str
    # As in the schema, without /api/v1/: `gpu-devices/{id}/hold/`.
    path: str

    def __str__(self):
        return f"{self.method} {self.path}"

    @property
    def route(self):
        return self.path.partition("/")[0]

    @property
    def is_detail(self):
        return "{" in self.path

    @property
    def is_create(self):
        return str(self) == f"POST {self.route}/"

    def at(self, row):
        return self.path.format_map(vars(row)) if self.is_detail else self.path

    @property
    def described(self):
        return schema()["paths"][f"/api/v1/{self.path}"][self.method.lower()]

    @property
    def parameters(self):
        return [each["name"] for each in self.described.get("parameters", []) if each["in"] == "query"]

    @property
    def body(self):
        if "requestBody" not in self.described:
            return {"properties": {}}
        reference = self.described["requestBody"]["content"]["application/json"]["schema"]["$ref"]
        return schema()["components"]["schemas"][reference.rpartition("/")[2]]

    @property
    def fields(self):
        return list(self.body["properties"])


@functools.cache
def schema():
    return SchemaGenerator().get_schema(request=None, public=True)


def _operations(patterns, prefix=""):
    for pattern in patterns:
        path = prefix + str(pattern.pattern).strip("^$")
        if isinstance(pattern, URLResolver):
            yield from _operations(pattern.url_patterns, path)
        elif path.startswith("api/v1/") and path != "api/v1/":
            view = pattern.callback
            methods = getattr(view, "actions", None) or view.cls().allowed_methods
            template = re.sub(r"\(\?P<(\w+)>[^/]*", r"{\1}", path.removeprefix("api/v1/"))
            yield from (
                Operation(m.upper(), template) for m in methods if m.upper() not in ("HEAD", "OPTIONS")
            )


OPERATIONS = list(_operations(get_resolver().url_patterns))
ROUTES = list(dict.fromkeys(operation.route for operation in OPERATIONS))


def operations_of(route):
    return [operation for operation in OPERATIONS if operation.route == route]
