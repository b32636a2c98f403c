"""What `cluster check` makes of the pods of NVIDIA's device plugin and container toolkit."""

import uuid
from pathlib import Path

import pytest

from clusters.objects.facts import Node
from gpus.admission.checks import nvidia_runtime
from gpus.domain.offers import Offer, Offers

VARIABLE = "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED"
MOUNTS = "ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS"
PRIVILEGED = {"privileged": True}
UNSEEN_TOOLKIT = ("note", "can't see the container toolkit's settings on n1")
UNSEEN_STRATEGY = ("note", "which gpuplane can't read")
FINE = ("ok", "only a pod that asks for GPUs gets them")


def container(name, env, **fields):
    return {"name": name, "env": [{"name": key, "value": value} for key, value in env.items()], **fields}


def standalone(strategy=None, env=None, security=None, **fields):
    env = (env or {}) | ({"DEVICE_LIST_STRATEGY": strategy} if strategy else {})
    context = security or {"capabilities": {"add": ["SYS_ADMIN"]}}
    return container("nvidia-device-plugin-ctr", env, securityContext=context) | fields


def operators(strategy):
    return container("nvidia-device-plugin", {"DEVICE_LIST_STRATEGY": strategy}, securityContext=PRIVILEGED)


def toolkit(env=None):
    return container("nvidia-container-toolkit-ctr", env or {})


REFUSING = toolkit({VARIABLE: "false"})


def findings(containers, resource="nvidia.com/gpu", mode="container"):
    agents = nvidia_runtime.NvidiaAgents()
    for each in containers:
        agents.note("n1", {"spec": {"containers": [each]}})
    offers = Offers([Offer(uuid.uuid4(), "class", resource, mode)])
    return list(
        nvidia_runtime.findings(agents, offers, [Node(uid="1", name="n1", allocatable={resource: 1})])
    )


CASES = {
    "nothing to be seen": ([], [UNSEEN_TOOLKIT, ("note", "finds no pod of NVIDIA's device plugin on n1")]),
    "the standalone plugin as it comes": (
        [standalone()],
        [UNSEEN_TOOLKIT, ("warning", "paying pods get none")],
    ),
    "the standalone plugin with CDI": ([standalone("cdi-cri")], [UNSEEN_TOOLKIT]),
    "the standalone plugin with mounts": (
        [standalone("volume-mounts")],
        [UNSEEN_TOOLKIT, ("note", "as-volume-mounts = true")],
    ),
    "a plugin that needs the variable itself": (
        [standalone("cdi-cri", security={"capabilities": {"drop": ["ALL"]}}), REFUSING],
        [("warning", "SYS_ADMIN")],
    ),
    "a flag before a variable": (
        [standalone("cdi-cri", args=["--device-list-strategy", "envvar"]), REFUSING],
        [("error", "get none")],
    ),
    "a flag in a shell's line": (
        [standalone(command=["sh", "-c", "nvidia-device-plugin --device-list-strategy='cdi-cri'"]), REFUSING],
        [FINE],
    ),
    "a file": ([standalone(env={"CONFIG_FILE": "/config/config.yaml"}), REFUSING], [UNSEEN_STRATEGY]),
    "a variable before a file": ([standalone("cdi-cri", {"CONFIG_FILE": "/config.yaml"}), REFUSING], [FINE]),
    "variables from a ConfigMap": ([standalone(envFrom=[{"configMapRef": {}}]), REFUSING], [UNSEEN_STRATEGY]),
    "one variable from a ConfigMap": (
        [standalone() | {"env": [{"name": "DEVICE_LIST_STRATEGY", "valueFrom": {}}]}, REFUSING],
        [UNSEEN_STRATEGY],
    ),
    "the operator as it comes": (
        [operators("cdi-annotations,cdi-cri"), toolkit()],
        [("warning", "Any pod can take every GPU of n1")],
    ),
    "the operator with CDI and no variable": ([operators("cdi-annotations,cdi-cri"), REFUSING], [FINE]),
    "CDI beside the variable": ([operators("envvar,cdi-annotations"), REFUSING], [FINE]),
    "only the variable turned off": (
        [operators("envvar"), REFUSING],
        [("error", "billed for GPUs and get none")],
    ),
    "mounts that the toolkit ignores": ([operators("volume-mounts"), REFUSING], [("error", MOUNTS)]),
    "mounts that it takes": ([operators("volume-mounts"), toolkit({VARIABLE: "0", MOUNTS: "True"})], [FINE]),
}


@pytest.mark.parametrize(("containers", "expected"), CASES.values(), ids=CASES)
def test_it_says_what_is_wrong_and_what_it_cannot_see(containers, expected):
    found = findings(containers)

    assert [each.level for each in found] == [level for level, _ in expected]
    for finding, (_, words) in zip(found, expected, strict=True):
        assert words in finding.message


@pytest.mark.parametrize(
    ("resource", "mode"), [("amd.com/gpu", "container"), ("nvidia.com/L40S", "passthrough")]
)
def test_it_vouches_for_no_node_that_does_without_the_toolkit(resource, mode):
    [finding] = findings([], resource, mode)

    assert (finding.level, "can't check another vendor's" in finding.message) == ("note", True)


def test_the_advice_has_the_toolkit_accept_mounts_before_the_plugin_uses_them():
    of_toolkit, of_plugin = (each.message for each in findings([standalone(), toolkit()]))

    assert of_plugin.index("as-volume-mounts = true") < of_plugin.index(
        "then set the strategy to volume-mounts"
    )
    assert of_toolkit.index("have ended") < of_toolkit.index(VARIABLE)


def test_the_manual_gives_the_same_order():
    manual = (Path(__file__).parents[3] / "docs/cluster-software.md").read_text()

    assert manual.index(MOUNTS) < manual.index("deviceListStrategy: volume-mounts") < manual.index(VARIABLE)
