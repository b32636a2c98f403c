"""The network between gpuplane and the API server is cut. Everyone else still reaches both."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from benchmarks.soak.stage import OUTAGES, PARENTS, POD_CLASS, RESOURCES
from benchmarks.soak.striking import Targets, confirm, insist
from controlplane.sandbox import manifests
from controlplane.sandbox.relay import Relay

# Whom the calls that are cut would have reached.
DIRECTIONS = (["apiserver"], ["admission"], ["apiserver", "admission"])
# Cuts that joined up could keep gpuplane blind for longer than the checker lets an estimate be off.
REST_SECONDS = 4


def refuse(targets: Targets, chance: random.Random) -> None:
    _cut(targets, chance, "refused", Relay.refuse, chance.uniform(3, 12))


def black_hole(targets: Targets, chance: random.Random) -> None:
    """Some end before a watch gives up on its silence, and some after."""
    answers_only = chance.random() < 0.4
    way = "unanswered" if answers_only else "black-holed"
    sever = partial(Relay.black_hole, answers_only=answers_only)
    _cut(targets, chance, way, sever, chance.uniform(3, 21), holds_back=True)


def _cut(
    targets: Targets,
    chance: random.Random,
    way: str,
    sever: Callable[[Relay], None],
    seconds: float,
    *,
    holds_back: bool = False,
) -> None:
    names, deliver = chance.choice(DIRECTIONS), chance.random() < 0.5
    relays = [targets.stage.product.relays[name] for name in names]

    def is_so_once_used(condition: Callable[[Relay], bool]) -> bool:
        """gpuplane keeps calling the API server, but that calls admission only for a GPU workload."""
        if "admission" in names and not all(map(condition, relays)):
            probe = manifests.pod("probe", next(iter(PARENTS)), {RESOURCES[POD_CLASS]: 1})
            with suppress(*OUTAGES):
                targets.stage.kube.create(probe, dryRun="All")
        return all(map(condition, relays))

    with targets.holding("network"):
        hits, began = {relay: relay.hits for relay in relays}, time.time()
        try:
            # Refused calls can't be counted, so there must be a connection to break, and nobody else may break it.
            with targets.holding("apiserver", "web"):
                insist(targets.stage.product.processes["web"].start)
                confirm(lambda: is_so_once_used(lambda relay: relay.is_in_use), "a connection to cut")
                for relay in relays:
                    sever(relay)
            targets.diary.is_cut_off = True
            deadline = time.monotonic() + seconds
            confirm(lambda: is_so_once_used(lambda relay: relay.hits > hits[relay]), "a call to meet the cut")
            time.sleep(max(0, deadline - time.monotonic()))
        finally:
            for relay in relays:
                insist(partial(relay.mend, deliver=deliver))
            targets.diary.is_cut_off, targets.diary.reconnected_at = False, time.time()
        if holds_back and deliver and "apiserver" in names:
            targets.diary.stalls.append((began, time.time()))
        time.sleep(REST_SECONDS)
    targets.struck[f"calls to {' and '.join(names)} {way}"] += 1
