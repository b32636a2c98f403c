"""gunicorn's threaded worker, without a thread for each connection that has yet to send a request.

In a burst the API server opens spare connections, and leaves them idle after the TLS handshake. The stock worker
waits on each in a thread, so a few of them keep every review from being answered.
"""

import ssl
from typing import Any

from gunicorn.workers.gthread import _DEFER, TConn, ThreadWorker


class TlsWorker(ThreadWorker):
    def handle(self, conn: TConn) -> Any:
        if conn.initialized:
            return super().handle(conn)
        if not conn.wait_for_data(0):
            return _DEFER
        try:
            conn.init()
        except (ssl.SSLEOFError, ConnectionError):
            return False
        except OSError as error:
            self.log.warning("The TLS handshake with %s failed: %s", conn.client[0], error)
            return False
        # True hands it to the poller, like any connection that is kept alive.
        return super().handle(conn) if conn.sock.pending() else True
