"""A webhook receiver on loopback."""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import standardwebhooks

# Answers besides a status. Each goes on until the receiver is released.
HANG, TRICKLE, ENDLESS_BODY = "hang", "trickle", "endless body"


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes
    answer: object

    def verified(self, secret):
        return standardwebhooks.Webhook(secret).verify(self.body, self.headers)


class Receiver(ThreadingHTTPServer):
    """Gives the `answers` in turn, and then `usual`."""

    request_queue_size = 64

    def __init__(self, *answers, usual=200, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answers, self.usual, self.requests = deque(answers), usual, []
        self.released = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/hush"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def accepted(self, secret):
        """The events that it has answered 200 to. Every request must bear the secret's signature."""
        bodies = [(request.answer, request.verified(secret)) for request in list(self.requests)]
        return [body["data"] for answer, body in bodies if answer == 200]

    @property
    def types(self):
        return [json.loads(request.body)["type"] for request in self.requests]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["content-length"]))
        answer = server.answers.popleft() if server.answers else server.usual
        headers = {name.lower(): value for name, value in self.headers.items()}
        server.requests.append(Request(self.path, headers, body, answer))
        if answer == HANG:
            server.released.wait(120)
        elif answer == TRICKLE:
            self.drip(b"HTTP/1.1 200 OK\r\nx-slow: ")
        elif answer == ENDLESS_BODY:
            self.drip(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            self.send_response(answer)
            self.send_header("location", "/elsewhere")
            self.end_headers()

    def drip(self, start):
        with suppress(OSError):
            self.wfile.write(start)
            while not self.server.released.wait(0.02):
                self.wfile.write(b"a")

    def log_message(self, *_):
        pass
