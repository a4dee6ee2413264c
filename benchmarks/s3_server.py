"""Real S3 servers on loopback, and a proxy that delays, counts or breaks their requests."""

from __future__ import annotations

import http.client
import json
import socket
import socketserver
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

KEY = "loopback-key"
SECRET = "loopback-secret-8d1f"
REGION = "us-east-1"

# An error's code from those below; or the connection is cut before the request ("drop"), before
# the answer ("lose_answer"), or within it ("cut_answer").
Fault = str
_STATUS = {
    "SlowDown": 503,
    "InternalError": 500,
    "AccessDenied": 403,
    "InvalidRequest": 400,
    "OperationAborted": 409,
    "RequestThrottled": 403,
    "RequestTimeout": 400,
    "ThrottlingException": 400,
}

# moto looks for the object and then writes it, so two conditional writes could both succeed.
_MOTO = """
import contextlib, sys, threading
from moto.server import DomainDispatcherApplication, MotoRequestHandler, create_backend_app
from werkzeug.serving import run_simple

moto, lock = DomainDispatcherApplication(create_backend_app), threading.Lock()

def app(request, respond):
    with lock if "HTTP_IF_NONE_MATCH" in request else contextlib.nullcontext():
        return moto(request, respond)

run_simple("127.0.0.1", int(sys.argv[1]), app, threaded=True, request_handler=MotoRequestHandler)
"""


def environment_for(endpoint: str) -> dict[str, str]:
    """The variables that lead the usual credential chain to this server, and nowhere else."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def _answers(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/")
        return connection.getresponse().status < 500
    except OSError:
        return False
    finally:
        connection.close()


@contextmanager
def _serving(command: Sequence[str], port: int, folder: Path) -> Iterator[str]:
    log = folder / "server.log"
    with (
        log.open("wb") as out,
        subprocess.Popen(command, stdout=out, stderr=out, cwd=folder) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not _answers(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@contextmanager
def moto(folder: Path) -> Iterator[str]:
    """Runs moto's S3 server, and gives the endpoint's URL."""
    (port,) = free_ports(1)
    command = [sys.executable, "-c", _MOTO, str(port)]
    with _serving(command, port, folder) as endpoint:
        yield endpoint


@contextmanager
def seaweedfs(folder: Path) -> Iterator[str]:
    """Runs `weed` from PATH, and gives the endpoint's URL. It checks signatures."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "mapflat", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    roles = ("s3", "master", "volume", "filer")
    names = [f"{role}.port{kind}" for role in roles for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    command = [
        *("weed", f"-logdir={folder}", "server", f"-dir={folder}", "-s3", "-s3.config=s3.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-master.electionTimeout=1s", "-master.volumeSizeLimitMB=512", "-volume.max=2000"),
        *("-volume.minFreeSpace=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    with _serving(command, ports[0], folder) as endpoint:
        try:
            yield endpoint
        finally:
            for name, port in zip(names, ports, strict=True):
                role = name.partition(".")[0]
                Path(f"/tmp/seaweedfs-{role}-grpc-{port}.sock").unlink(missing_ok=True)


@dataclass(frozen=True)
class Request:
    method: str
    path: str  # bucket/key
    query: str


class Proxy(socketserver.ThreadingTCPServer):
    """A proxy for a server on loopback. `fault` decides which requests fail, and how."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, upstream: str) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream = "127.0.0.1", int(upstream.rpartition(":")[2])
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.delay = 0.0
        self.fault: Callable[[Request], Fault | None] = lambda request: None
        self.requests: list[Request] = []
        self.connections: set[socket.socket] = set()

    def is_idle(self) -> bool:
        """Whether every client has gone, and the server has answered all that they sent."""
        return not self.connections


@contextmanager
def proxy_to(upstream: str) -> Iterator[Proxy]:
    with Proxy(upstream) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class _Connection(socketserver.StreamRequestHandler):
    server: Proxy
    disable_nagle_algorithm = True
    _fault: Fault | None = None

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._answered = threading.Event()
            self._answered.set()
            threading.Thread(target=self._answer, args=(upstream,), daemon=True).start()
            try:
                while (line := self.rfile.readline()) and self._forward(line, upstream):
                    pass
            finally:
                self._answered.wait(30)
                upstream.shutdown(socket.SHUT_RDWR)
        self.server.connections.discard(self.connection)

    def _forward(self, line: bytes, upstream: socket.socket) -> bool:
        method, target, _ = line.decode().split(" ")
        path, _, query = target.partition("?")
        request = Request(method, unquote(path[1:]), unquote(query))
        head = [line]
        size = 0
        while (header := self.rfile.readline()).strip():
            name, _, value = header.lower().partition(b":")
            if name == b"content-length":
                size = int(value)
            if name == b"expect":
                time.sleep(self.server.delay)  # asking leave to send is a round trip of its own
                self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            else:
                head.append(header)
        body = self.rfile.read(size)
        self.server.requests.append(request)
        self._fault = self.server.fault(request)
        time.sleep(self.server.delay)
        if self._fault in _STATUS:
            error = f"<Error><Code>{self._fault}</Code><Message>{self._fault}</Message></Error>"
            status = f"HTTP/1.1 {_STATUS[self._fault]} Error\r\nConnection: close"
            answer = f"{status}\r\nContent-Length: {len(error)}\r\n\r\n"
            self.wfile.write((answer if method == "HEAD" else answer + error).encode())
        if self._fault in (*_STATUS, "drop") or len(body) < size:
            return False
        self._answered.clear()
        upstream.sendall(b"".join((*head, b"\r\n", body)))
        return True

    def _answer(self, upstream: socket.socket) -> None:
        with suppress(OSError):
            while (data := upstream.recv(1 << 20)) and self._fault != "lose_answer":
                self._answered.set()
                # A server may send the head by itself, and the cut is meant for the body.
                if self._fault == "cut_answer" and not data.endswith(b"\r\n\r\n"):
                    self.connection.sendall(data[:-1])
                    break
                self.connection.sendall(data)
        self._answered.set()
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
