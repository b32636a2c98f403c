"""The words of pools, machines and VMs."""

from itertools import pairwise

from django.db import models

MACHINE_LABEL = "gpuplane.io/machine"
POOL_LABEL = "gpuplane.io/machine-pool"
INSTALLATION_LABEL = "gpuplane.io/installation"

NODE_GONE = "Its Node is gone."


class MachinePhase(models.TextChoices):
    PENDING = "Pending"
    PROVISIONING = "Provisioning"
    INITIALIZING = "Initializing"
    READY = "Ready"
    DRAINING = "Draining"
    DELETING = "Deleting"
    ERROR = "Error"


class VMPhase(models.TextChoices):
    PROVISIONING = "Provisioning"
    WAITING = "Waiting"
    STARTING = "Starting"
    RUNNING = "Running"
    STOPPING = "Stopping"
    STOPPED = "Stopped"
    ERROR = "Error"
    DELETING = "Deleting"


class Step(models.TextChoices):
    """What a machine does next, in order."""

    KEY = "SSHKey", "SSH key"
    VOLUMES = "Volumes", "Volumes"
    INSTANCE = "Instance", "Instance"
    STARTED = "Started", "Started"
    ADDRESS = "Address", "Address"
    ATTACHED = "VolumesAttached", "Volumes attached"
    JOINED = "NodeJoined", "Node joined"
    GPUS = "GPUsAllocatable", "GPUs allocatable"
    IN_SERVICE = "InService", "In service"
    DRAIN = "Drain", "Drain"
    DELETE_INSTANCE = "DeleteInstance", "Delete instance"
    DELETE_VOLUMES = "DeleteVolumes", "Delete volumes"
    DELETE_KEY = "DeleteKey", "Delete SSH key"
    DELETE_NODE = "DeleteNode", "Delete Node"

    @property
    def phase(self) -> MachinePhase:
        if self in (Step.JOINED, Step.GPUS):
            return MachinePhase.INITIALIZING
        if self in PROVISIONING:
            return MachinePhase.PROVISIONING
        if self == Step.IN_SERVICE:
            return MachinePhase.READY
        return MachinePhase.DRAINING if self == Step.DRAIN else MachinePhase.DELETING

    @property
    def following(self) -> "Step | None":
        return dict(pairwise(STEPS)).get(self)


STEPS = tuple(Step)
PROVISIONING = STEPS[: STEPS.index(Step.IN_SERVICE)]
TEARDOWN = STEPS[STEPS.index(Step.DRAIN) :]
