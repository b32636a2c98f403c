"""A reservation's holds."""

from datetime import datetime
from uuid import UUID

from gpus.domain.ledger_rows import Device, Reservation, dated_id
from gpus.domain.phases import OnExpiry


def holds_of(reservation: Reservation, since: datetime) -> list[Device]:
    """One shared hold for each node, none of them placed."""
    stem = f"{reservation.name[:48].rstrip('-')}-{reservation.id.hex[-8:]}"
    # In the order of their numbers, as lists show them.
    first_id = dated_id(since, reservation.id, "holds").int >> 16 << 16
    return [
        Device(
            id=UUID(int=first_id + number),
            tenant_id=reservation.tenant_id,
            gpu_class_id=reservation.gpu_class_id,
            name=f"{stem}-{number}",
            count=reservation.gpus_per_node,
            created_at=since,
            for_namespace=reservation.namespace,
            overflow=reservation.overflow,
            lend=reservation.lend,
            expires_at=reservation.ends_at,
            on_expiry=OnExpiry.STOP if reservation.ends_at else OnExpiry.WAIT,
            reservation_id=reservation.id,
            price_per_gpu_hour=reservation.price_per_gpu_hour,
        )
        for number in range(1, reservation.nodes + 1)
    ]
