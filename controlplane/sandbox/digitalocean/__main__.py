"""Runs the DigitalOcean stand-in on loopback until it is signalled."""

import argparse
import os
import signal
import threading
from pathlib import Path

from controlplane.sandbox.digitalocean.nodes import Nodes
from controlplane.sandbox.digitalocean.server import StandIn

TOKEN_VARIABLE = "STAND_IN_TOKEN"


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} It accepts the token in ${TOKEN_VARIABLE}.")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--state", type=Path, help="a folder to keep droplets, volumes and keys in")
    parser.add_argument(
        "--kubeconfig", type=Path, help="the administrator's, of the cluster that droplets join"
    )
    arguments = parser.parse_args()
    if not (token := os.environ.get(TOKEN_VARIABLE)):
        parser.error(f"set {TOKEN_VARIABLE}")

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    nodes = Nodes(arguments.kubeconfig) if arguments.kubeconfig else None
    with StandIn(token, port=arguments.port, folder=arguments.state, nodes=nodes) as cloud:
        while not stop.wait(0.5):
            cloud.tick()


if __name__ == "__main__":
    main()
