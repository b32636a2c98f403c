"""Prepaid budgets that run out again and again."""

import time
from collections.abc import Mapping
from decimal import Decimal

from benchmarks.soak.people import Action, Desk, Habit
from controlplane.sandbox.kube import Json

AMOUNT = Decimal("0.50")
BLOCKED_SECONDS = 22


class Budgets(Habit):
    def __init__(self, desk: Desk, kinds: Mapping[str, str]) -> None:
        super().__init__(desk)
        for tenant, action in kinds.items():
            desk.api.post("budgets", tenant=tenant, action=action, period="prepaid", amount=str(AMOUNT))
        self._spent_at: dict[str, float] = {}

    def actions(self) -> dict[Action, int]:
        return {self.top_up: 1}

    def top_up(self) -> None:
        """Only once a budget has had its effect, so that one without any stays to be seen."""
        for budget in self.desk.api.list("budgets"):
            if not budget["exceeded"]:
                self._spent_at.pop(budget["id"], None)
            elif self._has_had_its_effect(budget):
                amount = Decimal(budget["spent"]) - Decimal(budget["amount"]) + AMOUNT
                self.desk.api.post(f"budgets/{budget['id']}/top-up", amount=str(amount))

    def leave(self) -> None:
        for budget in self.desk.api.list("budgets"):
            self.desk.api.delete(f"budgets/{budget['id']}")

    def _has_had_its_effect(self, budget: Json) -> bool:
        if budget["action"] == "block":
            return (
                time.monotonic() - self._spent_at.setdefault(budget["id"], time.monotonic()) > BLOCKED_SECONDS
            )
        devices = self.desk.api.list("gpu-devices", tenant=budget["tenant"])
        return all(device["phase"] == "Pending" for device in devices)
