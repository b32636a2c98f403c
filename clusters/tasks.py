from clusters.managed import reconciling
from clusters.models import NamespaceJob
from core import jobs

jobs.register(NamespaceJob, reconciling.run)
