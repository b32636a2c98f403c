from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import yaml
from django.core.management import call_command
from kubernetes.config import incluster_config

from clusters.enrolment import account
from clusters.kube import connection
from clusters.models import Cluster
from clusters.objects.names import ACCESS_NAMESPACE
from controlplane import environment
from controlplane.processes.roles import ROLES
from controlplane.sandbox import kubelet, manifests
from controlplane.sandbox.kubevirt.definitions import definition
from tests.deploy.chart import CHART, NAMESPACE, REQUIRED, compose_services, helm, role_containers
from tests.live import wait_for

EVERYTHING = [*REQUIRED, "--set=ingress.enabled=true,serviceMonitor.enabled=true,url=https://gpu.example.com"]
EVERYTHING.append("--set=admission.allowedCIDRs={192.0.2.0/28}")

pytestmark = pytest.mark.live


def test_the_chart_has_no_default_secret():
    done = helm("template", "gpuplane", CHART, REQUIRED[0])
    assert done.returncode == 1
    assert "Set existingSecret" in done.stderr


def test_the_chart_runs_every_role_with_settings_that_exist():
    limit = '--set-json=settings={"GPUPLANE_MAX_BODY_BYTES": 20971520}'
    containers = role_containers(limit)
    assert {role: tuple(container["args"]) for role, container in containers.items()} == ROLES
    settings = {each["name"]: each.get("value") for each in containers["web"]["env"]}
    assert settings.keys() - {"POD_IP"} <= environment.KNOWN
    assert settings["GPUPLANE_MAX_BODY_BYTES"] == "20971520"
    assert settings["GPUPLANE_OWN_NAMESPACE"] == NAMESPACE
    assert settings["GPUPLANE_ADMISSION_URL"] == "https://gpuplane-admission.gpuplane.svc:8443"


def test_the_chart_makes_the_namespace_of_tenants_accounts_where_there_is_none():
    rendered = filter(None, yaml.safe_load_all(helm("template", "gpuplane", CHART, *REQUIRED).stdout))

    assert [each["metadata"]["name"] for each in rendered if each["kind"] == "Namespace"] == [
        ACCESS_NAMESPACE
    ]


def test_compose_runs_every_role():
    services = compose_services()
    assert {role: tuple(services[role]["command"]) for role in ROLES} == ROLES


@pytest.mark.django_db
def test_the_chart_installs_in_a_cluster_that_it_can_then_manage(site, monkeypatch, tmp_path):
    kube, cluster = site.kube, site.product.cluster
    restricted = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    kube.apply(manifests.manifest("v1", "Namespace", NAMESPACE, metadata=restricted))
    kube.apply(definition("monitoring.coreos.com/v1", "ServiceMonitor", []))
    cluster.kubectl("wait", "crd/servicemonitors.monitoring.coreos.com", "--for=condition=Established")
    kube.create(manifests.node("infrastructure"))
    # The webhooks fail closed, and gpuplane's pods must start while nothing answers them.
    site.processes["web"].pause()

    access = f"--kubeconfig={cluster.kubeconfig}"
    with ThreadPoolExecutor() as background:
        installing = background.submit(
            helm, "install", "gpuplane", CHART, access, "--timeout=90s", *EVERYTHING
        )
        wait_for(lambda: installing.done() or kube.list("Pod", NAMESPACE))
        assert not kube.list("Deployment", NAMESPACE), "nothing starts before the migration has ended"
        for migration in kube.list("Pod", NAMESPACE):
            kubelet.finish(kube, migration)
    assert installing.result().returncode == 0, installing.result().stderr

    def ready():
        return {
            each["metadata"]["name"]: each["status"]["readyReplicas"]
            for each in kube.list("Deployment", NAMESPACE)
        }

    replicas = {"web": 2, "placement": 2, "worker": 2, "watch": 1, "beat": 1}
    wait_for(lambda: ready() == {f"gpuplane-{role}": count for role, count in replicas.items()})
    wait_for(
        lambda: (
            kube.get("PodDisruptionBudget", "gpuplane-web", NAMESPACE)["status"]["disruptionsAllowed"] == 1
        )
    )
    for service in kube.list("Service", NAMESPACE):
        selector = ",".join(map("=".join, service["spec"]["selector"].items()))
        assert len(kube.list("Pod", NAMESPACE, labels=selector)) == replicas["web"]
    assert kube.get("ServiceMonitor", "gpuplane", NAMESPACE)
    rules = kube.get("NetworkPolicy", "gpuplane-web", NAMESPACE)["spec"]["ingress"]
    assert {rule["ports"][0]["port"]: rule.get("from") for rule in rules} == {
        "http": None,
        "admission": [{"ipBlock": {"cidr": "192.0.2.0/28"}}],
    }

    for kind, scope in (("ClusterRole", None), ("Role", "kube-system"), ("Role", ACCESS_NAMESPACE)):
        assert (
            kube.get(kind, "gpuplane.gpuplane", scope)["rules"]
            == kube.get(kind, account.NAME, scope)["rules"]
        )
    pretend_to_be_its_pod(cluster, monkeypatch, tmp_path)
    call_command("cluster", "add", "main", "--in-cluster")
    enrolled = Cluster.objects.get()
    assert enrolled.username == "system:serviceaccount:gpuplane:gpuplane"
    assert account.missing_permissions(connection.connect(enrolled)) == []


def pretend_to_be_its_pod(cluster, monkeypatch, folder):
    """Gives this process the token, the CA and the variables that a kubelet would."""
    path = cluster.kube.path("ServiceAccount", "gpuplane", NAMESPACE)
    token = cluster.kube.request("POST", f"{path}/token", {"spec": {}})["status"]["token"]
    (folder / "token").write_text(token)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(folder / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(cluster.certificate))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(cluster.url).port))
