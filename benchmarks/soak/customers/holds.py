"""Ordering, lending and releasing holds."""

import itertools
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import httpx

from benchmarks.soak.diary import HOLD
from benchmarks.soak.people import Action, Desk, Habit
from controlplane.sandbox.api import Api, ApiError
from controlplane.sandbox.kube import Json


def holds_of(desk: Desk) -> list[Json]:
    return [d for d in desk.api.list("gpu-devices") if d["name"].startswith(HOLD) and not d["released_at"]]


def by_annotation(desk: Desk, gpu_class: str) -> dict[str, str]:
    """Names a hold or the class. Sometimes it is empty, and the manifest must ask as it would without gpuplane."""
    way = desk.chance.random()
    if way < 0.5:
        holds = [h for h in holds_of(desk) if h["gpu_class"] == gpu_class and not h["for_namespace"]]
        if holds:
            return {"gpuplane.io/devices": desk.chance.choice(holds)["name"]}
    return {"gpuplane.io/gpus": f"{gpu_class}={desk.count()}"} if way < 0.7 else {}


@dataclass(eq=False)
class Holds(Habit):
    classes: Sequence[str]
    most: int = 3
    # Holds of this class may be shared with the namespace, and lent.
    shareable: str = ""
    # Otherwise only a budget ends them, until the tenant leaves.
    releases: bool = True

    def __post_init__(self) -> None:
        # Before its pods fill its quota, so that a budget always has a hold to take.
        if not self.releases:
            self.order()

    def actions(self) -> dict[Action, int]:
        return {self.order: 3, self.release: 2} | ({self.lend_or_not: 1} if self.shareable else {})

    def order(self) -> None:
        """One order to each web replica at the same moment, so that they race for the quota."""
        if len(holds_of(self.desk)) >= self.most:
            self.release()
            return
        orders = [self._order() for _ in range(2)]
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._send, itertools.cycle(self.desk.clients), orders))

    def release(self) -> None:
        if self.releases and (holds := holds_of(self.desk)):
            self._release(self.desk.chance.choice(holds))

    def lend_or_not(self) -> None:
        if holds := [hold for hold in holds_of(self.desk) if hold["gpu_class"] == self.shareable]:
            hold = self.desk.chance.choice(holds)
            self.desk.api.patch(f"gpu-devices/{hold['id']}", lend=not hold["lend"])

    def leave(self) -> None:
        for hold in holds_of(self.desk):
            self._release(hold)

    def _order(self) -> Json:
        desk = self.desk
        order = {
            "name": desk.fresh(HOLD),
            "gpu_class": desk.chance.choice(self.classes),
            "count": desk.count(),
        }
        if order["gpu_class"] == self.shareable:
            order["lend"] = desk.happens(0.5)
            order |= {"for_namespace": desk.name} if desk.happens(0.4) else {}
        return order

    def _send(self, api: Api, order: Json) -> None:
        """An order with no answer is sent again with the same key, as a careful client would."""
        key = str(uuid.uuid4())
        for client in (api, *self.desk.clients):
            with suppress(httpx.TransportError):
                answer = client.http.post("gpu-devices/", json=order, headers={"Idempotency-Key": key})
                if not answer.is_success:
                    raise ApiError(answer)
                self.desk.diary.orders[self.desk.name, order["name"]] = time.time()
                return
        raise httpx.ConnectError("No web replica answers.")

    def _release(self, hold: Json) -> None:
        self.desk.diary.orders.pop((self.desk.name, hold["name"]), None)
        self.desk.api.delete(f"gpu-devices/{hold['id']}")
