from clusters.models import Cluster
from controlplane.console.widgets import url, url_of
from controlplane.sandbox import manifests
from tests.factories import NodeFactory


def test_a_cluster_is_enrolled_by_paste_run_and_removed(operator, control_plane, kube):
    pasted = {"kubeconfig": control_plane.kubeconfig.read_text()}
    operator.post(url(Cluster, "add"), {"name": "west", "mode": "observe", **pasted})
    cluster = Cluster.objects.get()
    assert cluster.username.startswith("system:serviceaccount:")
    assert "CredentialsRenewed" in operator.post(url_of(cluster, "renew"), pasted, follow=True).text

    real, node = kube.create(manifests.node("metal", {})), NodeFactory(cluster=cluster, name="metal")
    assert "is in observe mode" in operator.post(url_of(node, "cordon")).text
    operator.post(url_of(cluster, "mode"), {"mode": "enforce"})
    for verb, is_cordoned in (("cordon", True), ("uncordon", False), ("drain", True)):
        operator.post(url_of(node, verb))
        assert kube.refresh(real)["spec"].get("unschedulable", False) == is_cordoned

    operator.post(url_of(cluster, "delete"))
    assert not Cluster.objects.exists()
