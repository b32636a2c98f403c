"""Puts Celery's tasks, its worker's loop and its beat under the watchdog."""

from typing import Any

from celery import Task, bootsteps
from celery.beat import Scheduler

from core import watchdog

FEED_SECONDS = 1


class WatchedTask(Task):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with watchdog.watching(f"the task {self.name}"):
            return super().__call__(*args, **kwargs)


class FeedFromEventLoop(bootsteps.StartStopStep):
    """A step of the consumer, which starts afresh with each connection to Redis."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    _timer_entry: Any = None

    def start(self, consumer: Any) -> None:
        self._timer_entry = consumer.timer.call_repeatedly(FEED_SECONDS, watchdog.feed)

    def stop(self, consumer: Any) -> None:
        if self._timer_entry:
            self._timer_entry.cancel()


class WatchedScheduler(Scheduler):
    def tick(self) -> float:
        watchdog.feed()
        self._follow_clock_back()
        return super().tick()

    def _follow_clock_back(self) -> None:
        """Celery would send nothing until the clock had made up for the whole step."""
        now = self.app.now()
        if ahead := [entry for entry in self.schedule.values() if entry.last_run_at > now]:
            for entry in ahead:
                entry.last_run_at = now
            self.populate_heap()
