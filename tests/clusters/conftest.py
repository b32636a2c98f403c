import io

import pytest
from django.core.management import CommandError, call_command

from clusters import enrolment, namespaces
from clusters.enrolment import account
from clusters.kube import connection, kubeconfig
from clusters.models import PassState
from controlplane.processes.ports import free_port
from gpus.inventory import classes
from gpus.passes import running
from tenants import tenancy
from tests.live import wait_for

GPU = "example.com/gpu"


@pytest.fixture
def own_admission_url(settings):
    """Nothing answers there. At the default, a gpuplane that runs on this machine would."""
    settings.GPUPLANE_ADMISSION_URL = f"https://127.0.0.1:{free_port()}"


@pytest.fixture
def cluster(transactional_db, control_plane, kube, own_admission_url):
    """`control_plane`, enrolled in this process's database, in observe mode."""
    with kubeconfig.from_file(str(control_plane.kubeconfig)) as operator:
        enrolled = enrolment.add("east", operator=operator, actor="test")
    yield enrolled
    kube.delete({"kind": "ClusterRole", "metadata": {"name": account.NAME}})
    wait_for(lambda: not leftovers(kube))


def leftovers(kube):
    kinds = ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "ServiceAccount", "Secret")
    kinds += ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
    kinds += ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")
    return [
        (kind, each["metadata"]["name"])
        for kind in kinds
        for each in kube.list(kind, labels="app.kubernetes.io/managed-by=gpuplane")
    ]


@pytest.fixture
def api(cluster):
    return connection.connect(cluster)


def run(*arguments):
    printed = io.StringIO()
    try:
        call_command("cluster", *map(str, arguments), stdout=printed)
    except CommandError as error:
        return f"{printed.getvalue()}FAILED: {error}"
    return printed.getvalue()


def run_pass(cluster):
    cluster.feeds.update(fresh_until="2000-01-01T00:00Z")
    running.run(cluster.pk)
    assert PassState.objects.get().error == ""


@pytest.fixture
def gpu(db):
    return classes.create(
        name="l40s", vendor="n", model="m", mode="container", resource_name=GPU, actor="test"
    )


@pytest.fixture
def tenant(cluster, namespace):
    tenant = tenancy.create_tenant(name="acme", actor="test")
    namespaces.assign(tenant, cluster, namespace, actor="test")
    return tenant
