from datetime import timedelta

from celery import Celery
from django.utils import timezone

from controlplane.processes.watched_celery import WatchedScheduler


def test_beat_goes_on_when_the_clock_has_been_set_back():
    now, sent = timezone.now(), []
    app = Celery(broker="memory://", set_as_current=False)
    app.now = lambda: now
    app.conf.update(result_expires=None, beat_schedule={"tick": {"task": "tick", "schedule": 2}})
    scheduler = WatchedScheduler(app)
    scheduler.producer, scheduler.apply_entry = None, lambda entry, producer: sent.append(entry.name)
    scheduler.tick()

    now -= timedelta(hours=1)
    pause = scheduler.tick()
    now += timedelta(seconds=3)
    scheduler.tick()

    assert (pause <= 2, sent) == (True, ["tick"])
