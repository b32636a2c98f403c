"""When a pod ended, if the watcher hears of it late or never."""

from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from clusters import mirror
from clusters.mirror import store
from clusters.mirror.watcher import WATCH_SECONDS, ClusterWatcher
from clusters.objects import facts
from controlplane.sandbox import manifests

WATCHED_FROM = datetime(2030, 1, 1, tzinfo=UTC)
PODS = mirror.kind_of(facts.Pod)


def hear_a_minute_late(cluster, monkeypatch, event):
    class StalledServer:
        def watch(self, *_):
            monkeypatch.setattr("django.utils.timezone.now", lambda: WATCHED_FROM + timedelta(minutes=1))
            yield event
            watcher.stopping.set()

    monkeypatch.setattr("django.utils.timezone.now", lambda: WATCHED_FROM)
    watcher = ClusterWatcher(cluster, StalledServer())
    watcher._watch(PODS, 1)
    watcher._write(PODS, [report for _, report in watcher._next_batch()])


@pytest.mark.parametrize(
    ("stamped", "ended"), [(5, 5), (-3600, 0)], ids=["by force", "after terminating for long"]
)
def test_a_deleted_pod_ends_at_its_stamp_but_not_before_it_was_last_known_to_run(
    east, monkeypatch, stamped, ended
):
    pod = manifests.pod("train", "acme")
    stamp = WATCHED_FROM + timedelta(seconds=stamped)
    pod["metadata"] |= {"uid": "1", "resourceVersion": "2", "deletionTimestamp": stamp.isoformat()}

    hear_a_minute_late(east, monkeypatch, {"type": "DELETED", "object": pod})

    (seen,) = mirror.changes(east.feeds.get(kind=PODS.name), 0)
    assert (seen.gone, seen.ended_at) == (True, WATCHED_FROM + timedelta(seconds=ended))


def test_what_a_stalled_link_delivers_late_is_no_later_sighting(east, monkeypatch):
    pod = manifests.pod("train", "acme")
    pod["metadata"] |= {"uid": "1", "resourceVersion": "2"}
    hear_a_minute_late(east, monkeypatch, {"type": "ADDED", "object": pod})

    store.apply_listing(east.pk, PODS, store.Listing(3, [], set(), timezone.now()), timedelta(0))

    (seen,) = mirror.changes(east.feeds.get(kind=PODS.name), 0)
    assert (seen.ended_at, seen.estimated) == (WATCHED_FROM + timedelta(seconds=WATCH_SECONDS), True)
