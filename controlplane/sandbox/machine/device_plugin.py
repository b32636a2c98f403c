"""A stand-in for the GPUs and their device plugin. It runs inside a guest, and talks to the real kubelet.

A card is a file in CARDS that holds its health. A container learns of its cards from STAND_IN_CARDS.
"""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

CARDS = Path("/run/stand-in-cards")
SOCKETS = Path("/var/lib/kubelet/device-plugins")
OWN_SOCKET = SOCKETS / "stand-in.sock"
POLL_SECONDS = 0.5


def field(number: int, value: str | bytes) -> bytes:
    """In Protocol Buffers' wire format. Every field here is text or a message, and under 128 bytes."""
    content = value.encode() if isinstance(value, str) else value
    return bytes([number << 3 | 2, len(content)]) + content


def values(message: bytes) -> Iterator[bytes]:
    while message:
        yield message[2 : 2 + message[1]]
        message = message[2 + message[1] :]


def list_and_watch(_: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
    told = None
    while context.is_active():
        cards = (field(1, card.name) + field(2, card.read_text().strip()) for card in sorted(CARDS.iterdir()))
        if (listing := b"".join(field(1, card) for card in cards)) != told:
            yield (told := listing)
        time.sleep(POLL_SECONDS)


def allocate(request: bytes, _: grpc.ServicerContext) -> bytes:
    variables = (field(1, "STAND_IN_CARDS") + field(2, b",".join(values(each))) for each in values(request))
    return b"".join(field(1, field(1, variable)) for variable in variables)


def main() -> None:
    if not CARDS.exists():
        CARDS.mkdir()
        for number in range(int(os.environ["STAND_IN_GPUS"])):
            (CARDS / f"gpu-{number}").write_text("Healthy")
    while not (SOCKETS / "kubelet.sock").exists():
        time.sleep(POLL_SECONDS)
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    server.add_insecure_port(f"unix://{OWN_SOCKET}")
    server.start()
    register = grpc.insecure_channel(f"unix://{SOCKETS}/kubelet.sock").unary_unary(
        "/v1beta1.Registration/Register"
    )
    register(field(1, "v1beta1") + field(2, OWN_SOCKET.name) + field(3, "nvidia.com/gpu"), timeout=30)
    # A kubelet that starts removes its plugins' sockets. systemd then starts this one again.
    while OWN_SOCKET.exists():
        time.sleep(POLL_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    main()
