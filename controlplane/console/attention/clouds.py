"""Machines, pools and cloud accounts in trouble."""

from collections.abc import Iterator
from functools import partial

from django.db.models import Model, Q
from django.utils import timezone

from controlplane.console.attention.items import LONG_WAIT, Item, first_few, show_all
from controlplane.console.widgets import url_of
from workers.machines.pools import holdups
from workers.models import CloudCredential, Machine, MachinePool, Orphan
from workers.terms import NODE_GONE, MachinePhase

STUCK_AFTER_ERRORS = 3


def of_clouds() -> Iterator[Item]:
    is_stuck = (
        Q(phase=MachinePhase.ERROR)
        | Q(errors_in_a_row__gte=STUCK_AFTER_ERRORS)
        | Q(deadline__lt=timezone.now())
        | Q(phase=MachinePhase.DRAINING, pool__deleted_at__lt=timezone.now() - LONG_WAIT)
    )
    without_node = Machine.objects.filter(trouble=NODE_GONE)
    kinds = (
        (Machine.objects.filter(is_stuck), "Stuck machine", "message", "Open machine"),
        (without_node.exclude(is_stuck), "Machine without a node", "trouble", "Open machine"),
        (MachinePool.objects.filter(reason__in=holdups.STOPPED), "Not buying", "message", "Open pool"),
        (holdups.capped_pools(), "Orders wait on a cap", "message", "Open pool"),
        (CloudCredential.objects.exclude(error=""), "Credential failing", "error", "Open credential"),
        (Orphan.objects.filter(protected=True, kind="instance"), "Orphan", "message", "Adopt or delete"),
        (
            Orphan.objects.filter(condemned=True).exclude(listing__error=""),
            "Stuck orphan",
            "message",
            "Open orphan",
        ),
    )
    for rows, label, field, fix in kinds:
        item_of = partial(_item, label, field, fix)
        yield from first_few(rows.order_by("pk"), item_of, show_all(rows.model, "bad", label))


def _item(label: str, message_field: str, fix: str, row: Model) -> Item:
    return Item(type(row), "bad", label, str(row), getattr(row, message_field), fix, url_of(row))
