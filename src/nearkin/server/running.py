"""Listening, and stopping without dropping a request."""

import os
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path

import uvicorn

from nearkin.server.access import Access
from nearkin.server.application import application
from nearkin.server.calls import Service
from nearkin.server.lanes import Lanes
from nearkin.server.watching import Report, Watched

GRACE_SECONDS = 60
# Longer than load balancers keep an idle connection, or they would send on one that is being closed.
_KEEP_ALIVE_SECONDS = 75
# A health check waits this long for the interpreter, several times over, while a batch is being worked on.
_SWITCH_SECONDS = 0.001


class Server:
    """Serves a file, and each file that replaces it. The port is taken and the file opened at once."""

    def __init__(
        self,
        path: Path,
        open_service: Callable[[Path], Service],
        access: Access,
        port: int,
        most_body_bytes: int,
        report: Report,
    ) -> None:
        self._socket = _listening(access, port)
        try:
            self._watched = Watched(path, open_service, report)
        except BaseException:
            self._socket.close()
            raise
        host = f"[{access.address}]" if access.address.version == 6 else access.address
        self.url = f"http://{host}:{self._socket.getsockname()[1]}"
        self._greeting = f"Serving {path} at {self.url}: POST {', '.join(self._watched.service.actions)}"
        self._report = report
        self._lanes = Lanes()
        config = uvicorn.Config(
            application(self._watched, access, most_body_bytes, self._lanes),
            http="zttp",  # unlike httptools, it limits the size of headers
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        config.load()
        self._uvicorn = uvicorn.Server(config)

    def run(self) -> None:
        """Answer until `stop`, then finish the requests that have begun."""
        self._report(self._greeting)
        with self._socket, self._lanes.running(), self._watched.watching():
            self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True

    def run_as_the_process(self) -> None:
        """Like `run`, on the main thread. SIGTERM is an ordinary way to stop."""
        signal.signal(signal.SIGTERM, lambda *_: self.stop())
        sys.setswitchinterval(_SWITCH_SECONDS)
        self.run()


def _listening(access: Access, port: int) -> socket.socket:
    family = socket.AF_INET6 if access.address.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(access.address), port), family=family)
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise ValueError(f"cannot listen on {access.address}, port {port}: {reason}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
