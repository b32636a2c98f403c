"""A TCP relay on loopback: a stretch of network that can be cut."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from controlplane.processes.ports import LOOPBACK
from controlplane.sandbox.servers import Servers


class Relay(Servers):
    """Passes each connection to `port` on to `target`. `hits` counts what cuts have broken or held back."""

    def __init__(self, port: int, target: int) -> None:
        self.port, self.target = port, target
        self.hits = 0
        self._thread: threading.Thread | None = None
        self._connections: set[asyncio.Task[Any]] = set()

    @property
    def is_in_use(self) -> bool:
        return bool(self._connections)

    def start(self) -> None:
        if self._thread is None:
            self._loop = asyncio.new_event_loop()
            self._requests_flow, self._answers_flow = asyncio.Event(), asyncio.Event()
            self._listener: asyncio.Server | None = None
            self._thread = threading.Thread(target=self._loop.run_forever, name="relay", daemon=True)
            self._thread.start()
            self.mend()

    def stop(self) -> None:
        if self._thread:
            self.refuse()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._thread = None

    def refuse(self) -> None:
        """Breaks the open connections, and stops listening."""
        self._run(self._refuse())

    def black_hole(self, *, answers_only: bool = False) -> None:
        """Connections stay open and new ones are accepted, but nothing gets through."""
        self._run(self._hold(answers_only))

    def mend(self, *, deliver: bool = True) -> None:
        """What was held back arrives late, as TCP sends it again. Without `deliver`, its connection breaks."""
        self._run(self._mend(deliver))

    def _run(self, step: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(step, self._loop).result(timeout=60)

    async def _refuse(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None
        self.hits += len(self._connections)
        await self._break_connections()

    async def _hold(self, answers_only: bool) -> None:
        self._answers_flow.clear()
        if not answers_only:
            self._requests_flow.clear()

    async def _mend(self, deliver: bool) -> None:
        if not deliver:
            await self._break_connections()
        self._requests_flow.set()
        self._answers_flow.set()
        self._listener = self._listener or await asyncio.start_server(self._accept, LOOPBACK, self.port)

    async def _break_connections(self) -> None:
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self._connections.add(connection := asyncio.create_task(self._connect(requests, client)))
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: client.close())

    async def _connect(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            answers, server = await asyncio.open_connection(LOOPBACK, self.target)
            try:
                await asyncio.gather(
                    self._carry(requests, server, self._requests_flow),
                    self._carry(answers, client, self._answers_flow),
                )
            finally:
                server.close()

    async def _carry(
        self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, flow: asyncio.Event
    ) -> None:
        with suppress(OSError):
            while data := await source.read(65536):
                self.hits += not flow.is_set()
                await flow.wait()
                sink.write(data)
                await sink.drain()
        # A black hole also hides that the other side has hung up.
        await flow.wait()
        sink.close()
