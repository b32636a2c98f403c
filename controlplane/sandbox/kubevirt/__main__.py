import sys
from pathlib import Path

from controlplane.sandbox.kube import Kube
from controlplane.sandbox.kubevirt.controller import KubeVirt

KubeVirt(Kube(Path(sys.argv[1]))).run()
