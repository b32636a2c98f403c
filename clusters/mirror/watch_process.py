"""The watcher process: one `ClusterWatcher` for each cluster, as clusters come and go."""

import logging
import threading
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, InterfaceError, connection

from clusters.kube import KubeError
from clusters.kube.connection import connect
from clusters.mirror.watcher import ClusterWatcher
from clusters.models import Cluster
from core import watchdog

log = logging.getLogger(__name__)


@watchdog.watching("following the list of clusters")
def watch_all(stopping: threading.Event) -> None:
    watchers: dict[UUID, ClusterWatcher] = {}
    while not stopping.is_set():
        watchdog.feed()
        try:
            _adjust(watchers, {cluster.pk: cluster for cluster in Cluster.objects.exclude(credentials=None)})
        except (DatabaseError, InterfaceError) as error:
            log.warning("Can't read the clusters: %s", error)
            connection.close()
        stopping.wait(1)
    for watcher in watchers.values():
        watcher.stopping.set()
    for watcher in watchers.values():
        watcher.join(timeout=5)


def _adjust(watchers: dict[UUID, ClusterWatcher], clusters: dict[UUID, Cluster]) -> None:
    for pk, watcher in list(watchers.items()):
        is_current = pk in clusters and clusters[pk].credentials == watcher.cluster.credentials
        if not (is_current and watcher.is_alive()):
            watchers.pop(pk).stopping.set()
    for pk in clusters.keys() - watchers.keys():
        try:
            watchers[pk] = ClusterWatcher(clusters[pk], connect(clusters[pk]))
        except (KubeError, ImproperlyConfigured) as error:
            log.warning("Can't watch %s: %s", clusters[pk], error)
        else:
            watchers[pk].start()
