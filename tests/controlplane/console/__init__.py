"""A hoster with one of everything, and the console as each role sees it."""

import re
from datetime import timedelta
from decimal import Decimal

import msgspec
from axes.models import AccessAttempt
from django.contrib.auth.models import Group, User
from django.test import Client
from django.utils import timezone

from clusters.models import Cluster, Kubeconfig, Namespace
from controlplane.console.site import site
from core.encryption import Sealed
from gpus.models import (
    Adjustment,
    Budget,
    Earning,
    GPUClass,
    GPUDevice,
    Incident,
    Node,
    Price,
    Quota,
    Reservation,
    Statement,
    UsageRecord,
    Workload,
)
from tenants import events
from tenants.models import Event, Member, Membership, Tenant, Token, Webhook
from tests import billed, factories
from tests.tenants.people import invited
from workers.models import (
    VM,
    CloudCredential,
    Installation,
    Listing,
    Machine,
    MachinePool,
    Orphan,
    SSHKey,
    VMImage,
    WorkerPool,
)
from workers.models.blueprints import Quote
from workers.providers.interface import Image, Instance, Size

# The roles in a tenant are named apart from the staff's groups.
TENANT_ROLES = {f"tenant-{role}": role for role in ("owner", "member", "viewer", "billing")}
ROLES = ("superuser", "operator", "billing", "viewer", "member", *TENANT_ROLES)
PAGES = {page.model: page for page in site.pages}
PASSWORD = "correct horse battery"
SIZE = Size("gpu-h100x8-640gb", 8, "nvidia", "h100", 160, 1966080, 2046, price_per_hour=Decimal("23.92"))
QUOTE = msgspec.to_builtins(Quote(SIZE, Image("1", "gpu-h100x8-base", "Ubuntu")))


def signed_in(role, tenant=None):
    """A plain "member" has no role: it is an operator who is limited to `tenant`."""
    user = User.objects.create_user(role, password=PASSWORD, is_staff=True, is_superuser=role == "superuser")
    user.groups.set(Group.objects.filter(name="operator" if role == "member" else role))
    if role == "member" or role in TENANT_ROLES:
        Membership.objects.create(user=user, tenant=tenant, role=TENANT_ROLES.get(role, ""))
    return browser_of(user)


def browser_of(user):
    client = Client()
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    return client


def tally(unhealthy=0, **counts):
    parts = dict.fromkeys(("in_use", "held_idle", "used_by_others", "free", "unavailable"), 0) | counts
    return parts | {"allocatable": sum(parts.values()), "unhealthy": unhealthy}


def one_of_everything(name, cloud_endpoint="http://127.0.0.1:9"):
    """By model. Each row has `name` in its own name, and the node is named apart, as `{name}-metal`."""
    Installation.own_tag()
    cluster = factories.ClusterFactory(name=f"{name}-cluster")
    tenant = factories.TenantFactory(name=name, default_cluster=cluster)
    gpu_class = factories.GPUClassFactory(name=f"{name}-class", price_per_gpu_hour=2)
    own = {"tenant": tenant, "cluster": cluster}
    factories.ClassStatusFactory(cluster=cluster, gpu_class=gpu_class, free=7, held_idle=1)
    node = factories.NodeFactory(
        cluster=cluster, name=f"{name}-metal", gpus={gpu_class.name: tally(held_idle=1, free=7)}
    )
    device = factories.DeviceFactory(
        **own, gpu_class=gpu_class, name=f"{name}-hold", bound=True, node=node.name
    )
    namespace = factories.NamespaceFactory(**own, name=f"{name}-space")
    credential = CloudCredential.objects.create(
        name=f"{name}-cloud",
        provider="digitalocean",
        secrets=Sealed.of('{"token": "stand-in-token"}'),
        endpoint=cloud_endpoint,
        regions=["tor1"],
    )
    pool = MachinePool.objects.create(
        name=f"{name}-burst",
        cluster=cluster,
        credential=credential,
        region="tor1",
        instance_type=SIZE.name,
        image="gpu-h100x8-base",
        replicas=1,
        quote=QUOTE,
    )
    image = factories.VMImageFactory(name=f"{name}-image")
    instance = Instance("7", f"{name}-stray", "tor1", SIZE.name, "running", "digitalocean://7", True)
    return {
        Cluster: cluster,
        Node: node,
        Incident: factories.AffectedDeviceFactory(
            **own,
            device_id=device.pk,
            name=device.name,
            gpu_class=gpu_class.name,
            incident__node=node.name,
            incident__started_at=timezone.now() - timedelta(hours=Cluster.objects.count()),
        ).incident,
        GPUClass: gpu_class,
        GPUDevice: device,
        Reservation: factories.ReservationFactory(
            **own,
            gpu_class=gpu_class,
            name=f"{name}-booking",
            namespace=namespace.name,
            phase="Rejected",
            message="There is no room.",
            starts_at=timezone.now() + timedelta(days=1),
            ends_at=timezone.now() + timedelta(days=2),
            ended_at=timezone.now(),
        ),
        Workload: factories.WorkloadFactory(**own, name=f"{name}-pod", devices=[device.name]),
        WorkerPool: WorkerPool.objects.create(
            **own,
            namespace=namespace,
            name=f"{name}-workers",
            image="busybox",
            replicas=1,
            env={"KEY": "hush"},
        ),
        VMImage: image,
        SSHKey: factories.SSHKeyFactory(tenant=tenant, name=f"{name}-key"),
        VM: factories.VMFactory(
            namespace=namespace,
            gpu_class=GPUClass.objects.filter(name="guest").first()
            or factories.GPUClassFactory(name="guest", mode="passthrough"),
            image=image,
            name=f"{name}-desk",
            should_run=False,
            keep_gpus=False,
            phase="Stopped",
            ssh_host="192.0.2.7",
            ssh_port=22,
            user_data=Sealed.of("#!hush"),
        ),
        Kubeconfig: factories.KubeconfigFactory(namespace=namespace),
        MachinePool: pool,
        Machine: Machine.objects.create(
            pool=pool,
            name=f"{name}-machine",
            built_from=msgspec.to_builtins(pool.blueprint),
            phase="Error",
            step="NodeJoined",
            message="Node joined: It didn't join in time.",
            private_key=Sealed.of("PRIVATE KEY"),
        ),
        CloudCredential: credential,
        Orphan: Orphan.objects.create(
            credential=credential,
            listing=Listing.objects.create(credential=credential),
            kind="instance",
            external_id="7",
            name=instance.machine,
            instance=msgspec.to_builtins(instance),
            found_at=timezone.now(),
            protected=True,
        ),
        Tenant: tenant,
        Namespace: namespace,
        Quota: factories.QuotaFactory(tenant=tenant),
        Price: factories.PriceFactory(tenant=tenant, gpu_class=gpu_class),
        UsageRecord: factories.UsageFactory(
            tenant=tenant, device_id=device.pk, device=device.name, started_at=timezone.now(), ended_at=None
        ),
        Earning: factories.EarningFactory(tenant=tenant, device_id=device.pk, device=device.name),
        Statement: billed.StatementFactory(tenant=tenant),
        Adjustment: billed.AdjustmentFactory(tenant=tenant),
        Budget: billed.BudgetFactory(tenant=tenant, set_by_tenant=True),
        Event: events.record(device, "Placed", "Placed on a node.", detail=node.name),
        Token: factories.TokenFactory(tenant=tenant, name=f"{name}-token"),
        Webhook: factories.WebhookFactory(tenant=tenant, origin=f"https://{name}.invalid"),
        Member: invited(tenant, f"{name}@example.com"),
        User: User.objects.create_user(f"{name}-user", is_staff=True),
        Group: Group.objects.create(name=f"{name}-group"),
        AccessAttempt: AccessAttempt.objects.create(
            username=f"{name}-user", ip_address="192.0.2.1", failures_since_start=5
        ),
    }


def text_of(client, path, **query):
    response = client.get(path, query)
    assert response.status_code == 200, path
    return response.text


def twice(password):
    return {"password": password, "password_again": password}


def crawl(client):
    """Every page that links lead to from the home page, by path."""
    found, queue = {}, ["/admin/"]
    while queue:
        if (path := queue.pop()) not in found:
            response = client.get(path)
            assert response.status_code == 200, path
            found[path] = response.getvalue().decode()
            queue += re.findall(r'href="(/admin/[^"?]*)', found[path])
    return found
