from core.jobs import Scheduled
from workers.models.clouds import CloudCredential, Listing, Orphan, ProviderErrorCount
from workers.models.jobs import ClusterJob, Installation, QuoteJob
from workers.models.machines import Machine, MachinePool
from workers.models.pods import WorkerPool
from workers.models.vms import VM, SSHKey, VMImage

__all__ = [
    "VM",
    "CloudCredential",
    "ClusterJob",
    "Installation",
    "Listing",
    "Machine",
    "MachinePool",
    "Orphan",
    "ProviderErrorCount",
    "QuoteJob",
    "SSHKey",
    "Scheduled",
    "VMImage",
    "WorkerPool",
]
