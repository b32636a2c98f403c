"""Reading a cluster afresh while its passes go on. At 5,000 nodes that takes seconds, which no start should wait."""

import threading
from contextlib import suppress
from uuid import UUID

from django.utils import timezone

from clusters import pass_state
from clusters.models import Cluster, PassState
from gpus import planner
from gpus.allocation.loading import Loader, cluster_of
from gpus.passes import judging, memories
from gpus.passes.memories import Memory
from gpus.planner.observing.attachments import Blind
from gpus.planner.placing import gates

# Threads share one core, and each reading is a second snapshot in memory.
_one_at_a_time = threading.Lock()


def run(cluster_id: UUID) -> None:
    """If the last pass asked for it. It needs no lease, since it commits nothing."""
    if not _one_at_a_time.acquire(blocking=False):
        return
    try:
        # A pass says so if it is blind.
        with suppress(Blind, Cluster.DoesNotExist, PassState.DoesNotExist):
            if memories.awaits_successor(cluster_id):
                memories.hand_in_successor(cluster_id, _rehearsed(cluster_id))
                pass_state.request_pass(cluster_id)
    finally:
        _one_at_a_time.release()


def _rehearsed(cluster_id: UUID) -> Memory:
    last_pass_at = PassState.objects.get(cluster=cluster_id).succeeded_at
    memory = Memory(loader := Loader(cluster_of(cluster_id)))
    loader.refresh().last_pass_at = last_pass_at
    view = planner.rehearse(loader.snapshot, timezone.now())
    judging.Judge(loader.cluster, None, memory.circumstances).judge(view, gates.unjudged(view))
    loader.advance(view, None)
    return memory
