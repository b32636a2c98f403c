"""Someone at work: a few habits, of which one is acted on at random after each pause."""

import itertools
import random
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.soak.diary import Diary
from benchmarks.soak.stage import OUTAGES, Stage
from controlplane.sandbox.api import Api, ApiError
from controlplane.sandbox.kube import Json, KubeError

Action = Callable[[], object]


class Desk:
    """What one person's habits share. A tenant's namespace has its name."""

    def __init__(self, stage: Stage, diary: Diary, name: str, seed: int) -> None:
        self.stage, self.diary, self.name, self.kube = stage, diary, name, stage.kube
        hoster = stage.product.api
        self.clients = stage.clients.get(name) or [Api(url, hoster.token) for url in stage.product.urls]
        self.chance = random.Random(f"{seed} {name}")
        self._numbers = itertools.count(1)

    @property
    def api(self) -> Api:
        return self.chance.choice(self.clients)

    def race(self, request: Callable[[Api], object]) -> None:
        """The same request to each web replica, at the same moment."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(request, self.clients))

    def happens(self, probability: float) -> bool:
        return self.chance.random() < probability

    def count(self) -> int:
        return self.chance.choice([1, 1, 2, 2, 3])

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def pods(self, prefix: str) -> list[Json]:
        return [pod for pod in self.kube.list("Pod", self.name) if pod["metadata"]["name"].startswith(prefix)]

    def delete(self, workload: Json, **options: int) -> None:
        meta = workload["metadata"]
        self.diary.stopping(self.name, meta.get("labels", {}).get("app") or meta["name"])
        self.kube.delete(workload, **options)


@dataclass(eq=False)
class Habit:
    desk: Desk

    def actions(self) -> dict[Action, int]:
        """Each with how often it is chosen."""
        raise NotImplementedError

    def rest(self) -> None:
        """When the work stops. A fault may still be under way."""

    def leave(self) -> None:
        """Deletes all that it made."""


@dataclass
class Person:
    desk: Desk
    habits: Sequence[Habit]
    pause_seconds: float = 1.5

    def work(self, stopping: threading.Event) -> None:
        weights = {action: weight for habit in self.habits for action, weight in habit.actions().items()}
        chance = self.desk.chance
        while not stopping.wait(chance.uniform(0, 2 * self.pause_seconds)):
            attempt(self.desk.diary, chance.choices(list(weights), list(weights.values()))[0])
        for habit in self.habits:
            habit.rest()

    def leave(self) -> None:
        for habit in self.habits:
            habit.leave()


def attempt(diary: Diary, action: Action) -> None:
    try:
        action()
    except OUTAGES as error:
        words = _words_of_refusal(error)
        diary.refusals += [] if words is None else [words]
        diary.outcomes["failed" if words is None else "refused"] += 1
    else:
        diary.outcomes["done"] += 1


def _words_of_refusal(error: Exception) -> str | None:
    if isinstance(error, ApiError) and error.status in (400, 403, 409):
        return error.response.json()["errors"][0]["detail"]
    if isinstance(error, KubeError) and "denied the request" in str(error):
        return str(error).partition("denied the request")[2].removeprefix(" without explanation").strip(": ")
    return None
