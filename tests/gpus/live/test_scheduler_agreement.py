"""A pin can't be undone, so our idea of what fits must be kube-scheduler's."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from uuid import uuid4

from clusters.objects import facts, reading
from clusters.objects.names import REQUIRED
from controlplane.sandbox import manifests
from gpus.domain.offers import Offer, Offers
from gpus.planner.placing import fit
from gpus.planner.state import measuring, rooms
from tests.live import wait_for

CASES = 300
GPU = "example.com/gpu"
KEYS = ["a", "b"]
VALUES = [
    "4",
    "0004",
    "5",
    "4.5",
    "4e1",
    "0x10",
    "4_0",
    "x",
    "",
    "9223372036854775807",
    "9223372036854775808",
]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]


def some(rng, make, most):
    return [make() for _ in range(rng.randint(0, most))]


def selectors(rng, name):
    def expression():
        operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gt", "Lt"])
        size = {"In": 5, "NotIn": 3, "Gt": 1, "Lt": 1}.get(operator, 0)
        return {"key": rng.choice(KEYS), "operator": operator, "values": rng.sample(VALUES, size)}

    def field():
        return {
            "key": "metadata.name",
            "operator": rng.choice(["In", "NotIn"]),
            "values": [rng.choice([name, "other"])],
        }

    def term():
        return {"matchExpressions": some(rng, expression, 2), "matchFields": some(rng, field, 1)}

    labels = {key: rng.choice(VALUES) for key in KEYS if rng.random() < 0.8}
    terms = [term(), *some(rng, term, 2)]
    return {"labels": labels}, {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}


def taints(rng, name):
    def toleration():
        effect = {"effect": rng.choice([*EFFECTS, "", ""])}
        if rng.random() < 0.4:
            return effect | {"key": rng.choice([*KEYS, ""]), "operator": "Exists"}
        return effect | {
            "key": rng.choice(KEYS),
            "operator": rng.choice(["Equal", ""]),
            "value": rng.choice(["", "x"]),
        }

    on_node = [{"key": key, "value": rng.choice(["", "x"]), "effect": rng.choice(EFFECTS)} for key in KEYS]
    return {"taints": on_node[: rng.randint(1, 2)]}, {"tolerations": some(rng, toleration, 3)}


def requests(rng, name):
    def container():
        sizes = {
            "cpu": rng.choice(["500m", "1", "0.9995", "1500m"]),
            "memory": rng.choice(["1G", "1Gi", "5e8"]),
        }
        # With only a limit, that is the request.
        resources = {"limits": {GPU: str(rng.randint(0, 2))}}
        resources.setdefault(rng.choice(["requests", "limits"]), {}).update(sizes)
        return {"name": f"c{rng.getrandbits(32)}", "image": manifests.IMAGE, "resources": resources}

    def init():
        return container() | rng.choice([{}, {"restartPolicy": "Always"}])

    node = {
        "gpus": {GPU: rng.choice([2, 3, 4, "1k"])},
        "cpu": rng.choice([2, 3, "3500m"]),
        "memory": rng.choice(["3G", "3Gi", "4Gi"]),
    }
    return node, {"containers": [container(), *some(rng, container, 1)], "initContainers": some(rng, init, 3)}


def our_verdict(node, pod):
    offer = Offer(uuid4(), "any", GPU, tolerations=({"operator": "Exists"},))
    in_service = rooms.Service(False, False, {})
    room = measuring.measure(
        reading.read(facts.Node, node), (), {}, [], Offers([offer]), in_service, (), timedelta()
    )
    seen = reading.read(facts.Pod, pod)
    return fit.obstacle(fit.Demand({offer: 0}, seen.requests, wish=seen.scheduling), room) is None


def test_selectors_taints_and_requests_are_judged_as_the_real_scheduler_judges_them(kube, namespace):
    rng, cases = random.Random(2026), {}
    for number in range(CASES):
        name, vary = f"case-{number}", (selectors, taints, requests)[number % 3]
        on_node, on_pod = vary(rng, name)
        on_node = {"gpus": {GPU: 1}} | on_node | {"labels": on_node.get("labels", {}) | {"case": name}}
        pod = manifests.pod(name, namespace, nodeSelector={"case": name}, **on_pod)
        cases[name] = vary.__name__, manifests.node(name, **on_node), pod
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(kube.create, [node for _, node, _ in cases.values()]))
        # The scheduler has seen every node once it has placed a pod on a later one.
        kube.create(manifests.node("last"))
        first = kube.create(
            manifests.pod("first", namespace, nodeSelector={"kubernetes.io/hostname": "last"})
        )
        wait_for(lambda: kube.refresh(first)["spec"]["nodeName"])
        list(pool.map(kube.create, [pod for _, _, pod in cases.values()]))

    def verdicts():
        pods = [reading.read(facts.Pod, pod) for pod in kube.list("Pod", namespace)]
        return all(pod.node or pod.refusal for pod in pods) and {pod.name: bool(pod.node) for pod in pods}

    theirs = wait_for(verdicts)

    assert [case for name, case in cases.items() if our_verdict(*case[1:]) != theirs[name]] == []
    outcomes = Counter((kind, theirs[name]) for name, (kind, _, _) in cases.items())
    assert len(outcomes) == 6
    assert min(outcomes.values()) >= 15
