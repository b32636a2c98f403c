"""The modes of a class, the kinds of devices and usage, and the phases of devices, reservations and workloads."""

from enum import StrEnum


class ClassMode(StrEnum):
    PASSTHROUGH = "passthrough"
    VGPU = "vgpu"
    CONTAINER = "container"


class DeviceType(StrEnum):
    HELD = "held"
    ON_DEMAND = "on_demand"


class UsageKind(StrEnum):
    ON_DEMAND = "on_demand"
    HELD = "held"
    # A commitment's. A reservation without dates is held, at the usual price.
    RESERVED = "reserved"
    SPOT = "spot"


class Phase(StrEnum):
    PENDING = "Pending"
    BOUND = "Bound"
    ATTACHED = "Attached"
    LOST = "Lost"


PLACED = (Phase.BOUND, Phase.ATTACHED)


class OnExpiry(StrEnum):
    WAIT = "wait"
    STOP = "stop"


class ReservationPhase(StrEnum):
    PENDING = "Pending"
    BOOKED = "Booked"
    REJECTED = "Rejected"
    ACTIVE = "Active"
    ENDED = "Ended"


class WorkloadPhase(StrEnum):
    STOPPED = "Stopped"
    WAITING = "Waiting"
    STARTING = "Starting"
    RUNNING = "Running"
    STOPPING = "Stopping"


# `move_to` when any other node will do.
ANYWHERE = "*"
