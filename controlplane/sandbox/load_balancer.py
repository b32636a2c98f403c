"""A stand-in for a load balancer. It gives each Service of that type an address, at which nothing answers."""

import sys
from ipaddress import ip_network
from pathlib import Path
from typing import NoReturn

from controlplane.sandbox.controller import Controller, if_unchanged, key_of
from controlplane.sandbox.kube import Json, Kube

# Set aside for documentation, so no real host has one.
ADDRESSES = ip_network("203.0.113.0/24")


def address_of(service: Json) -> str:
    return str((service["status"].get("loadBalancer", {}).get("ingress") or [{}])[0].get("ip", ""))


class LoadBalancer:
    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        self.controller = Controller(kube, self.reconcile)

    def run(self) -> NoReturn:
        self.controller.follow("Service", lambda service: self.controller.look_at(key_of(service)))
        # With one thread, no address is given twice.
        self.controller.run(threads=1)

    def reconcile(self, namespace: str, name: str) -> None:
        service = self.kube.get("Service", name, namespace)
        if not service or service["spec"]["type"] != "LoadBalancer" or address_of(service):
            return
        taken = set(map(address_of, self.kube.list("Service")))
        if free := next((str(each) for each in ADDRESSES.hosts() if str(each) not in taken), None):
            status = {"status": {"loadBalancer": {"ingress": [{"ip": free}]}}}
            self.kube.patch(service, if_unchanged(service, status), "status")
        else:
            self.controller.look_again((namespace, name))


if __name__ == "__main__":
    LoadBalancer(Kube(Path(sys.argv[1]))).run()
