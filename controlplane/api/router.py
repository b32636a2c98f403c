from rest_framework.routers import SimpleRouter

from clusters.api.kubeconfigs import Kubeconfigs
from controlplane.api.clusters import Clusters
from controlplane.api.namespaces import Namespaces
from controlplane.api.tenants import Tenants
from gpus.api.adjustments import Adjustments
from gpus.api.budgets import Budgets
from gpus.api.classes import GPUClasses
from gpus.api.devices import Devices
from gpus.api.earnings import Earnings
from gpus.api.incidents import Incidents
from gpus.api.nodes import Nodes
from gpus.api.prices import Prices
from gpus.api.quotas import Quotas
from gpus.api.reservations import Reservations
from gpus.api.statements import Statements
from gpus.api.usage import Usage
from gpus.api.workloads import Workloads
from tenants.api.events import Events
from tenants.api.members import Members
from tenants.api.tokens import Tokens
from tenants.api.webhooks import Webhooks
from workers.api.clouds import CloudCredentials, Orphans
from workers.api.machines import MachinePools, Machines
from workers.api.pods import WorkerPools
from workers.api.vms import SSHKeys, VMImages, VMs

ROUTES = {
    "clusters": Clusters,
    "nodes": Nodes,
    "incidents": Incidents,
    "tenants": Tenants,
    "members": Members,
    "namespaces": Namespaces,
    "kubeconfigs": Kubeconfigs,
    "tokens": Tokens,
    "gpu-classes": GPUClasses,
    "gpu-devices": Devices,
    "reservations": Reservations,
    "workloads": Workloads,
    "quotas": Quotas,
    "prices": Prices,
    "usage": Usage,
    "earnings": Earnings,
    "statements": Statements,
    "adjustments": Adjustments,
    "budgets": Budgets,
    "events": Events,
    "webhooks": Webhooks,
    "vm-images": VMImages,
    "ssh-keys": SSHKeys,
    "vms": VMs,
    "worker-pools": WorkerPools,
    "cloud-credentials": CloudCredentials,
    "machine-pools": MachinePools,
    "machines": Machines,
    "orphans": Orphans,
}

router = SimpleRouter()
for prefix, route in ROUTES.items():
    router.register(prefix, route, basename=prefix)
