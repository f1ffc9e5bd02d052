"""These tests are started by ../clients.test.ts, which runs the servers and names them in the environment."""

import contextlib
import http.client
import os
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import ThreadingHTTPServer
from urllib.parse import urlsplit

import grpc
import pytest

from turnstore import Turnstore


@pytest.fixture(scope="session")
def store():
    with Turnstore(retry_for=50) as store:
        yield store


@pytest.fixture
def cid():
    return uuid.uuid4().hex


def _post_to(variable):
    with contextlib.closing(http.client.HTTPConnection(os.environ[variable])) as control:
        control.request("POST", "/")
        assert control.getresponse().status == 200


@pytest.fixture
def restart_server():
    return lambda: _post_to("RESTART_ADDRESS")


@pytest.fixture
def outlast(until):
    """Moves the clock of the server at CLOCKED_URL on, and waits after each second for a run's renewal."""

    def wait(conversation_id, seconds):
        def expiry():
            return clocked.get(conversation_id).run.expire_time.ToMilliseconds()

        waits = []
        for _ in range(seconds):
            before, began = expiry(), time.monotonic()
            _post_to("TICK_ADDRESS")
            until(lambda before=before: expiry() > before)
            waits.append(time.monotonic() - began)
        # A stall may delay some renewals, but one must come within the two seconds of the tests' leases.
        assert min(waits) < 2

    with Turnstore(os.environ["CLOCKED_URL"]) as clocked:
        yield wait


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return find


@pytest.fixture
def serve():
    """Serves HTTP on loopback with a handler class, and returns the URL."""
    with contextlib.ExitStack() as stack:

        def start(handler):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}"

        yield start


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 30
        while not (result := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.01)
        return result

    return wait


@pytest.fixture
def quick_renewals(monkeypatch):
    """A silent writer hears of a cancel at its next renewal. This spares a test the wait of a second."""
    for client in ("_async", "_sync"):
        monkeypatch.setattr(f"turnstore.{client}.reply_sender._RENEW_SECONDS", 0.05)


class Link:
    """A connection to the server that a test can break."""

    def __init__(self, server_url):
        server = urlsplit(server_url)
        self._server = (server.hostname, server.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._down = False
        self._allowance = float("inf")
        self._trigger = None
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_answers(self, after_bytes=0):
        self._allowance = after_bytes

    def lose_the_answer_to(self, content):
        self._trigger = content

    @property
    def losing(self):
        return self._allowance <= 0

    def cut(self):
        self._down = True
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def restore(self):
        self._allowance, self._down = float("inf"), False

    def close(self):
        self.cut()
        with contextlib.suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self._down:
                    near.close()
                    continue
                far = socket.create_connection(self._server)
                self._sockets += [near, far]
                threading.Thread(target=self._copy, args=(near, far, False), daemon=True).start()
                threading.Thread(target=self._copy, args=(far, near, True), daemon=True).start()

    def _copy(self, source, target, answers):
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if not answers and self._trigger and self._trigger in data:
                    self._trigger, self._allowance = None, 0
                if not (answers and self.losing):
                    target.sendall(data)
                    self._allowance -= len(data) if answers else 0


@pytest.fixture
def link():
    with contextlib.closing(Link(os.environ["TURNSTORE_URL"])) as link:
        yield link


class Proxy(grpc.GenericRpcHandler):
    """Passes calls on to the server. A function in `answers`, by the RPC's name, may answer instead."""

    def __init__(self, channel):
        self.answers = {}
        self._channel = channel

    def service(self, details):
        def respond(request, context):
            stand_in = self.answers.get(details.method.rpartition("/")[2])
            if answer := stand_in and stand_in(request, context):
                yield answer.SerializeToString()
                return
            call = self._channel.unary_stream(details.method)(request)
            context.add_callback(call.cancel)
            try:
                yield from call
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())

        return grpc.unary_stream_rpc_method_handler(respond)


@pytest.fixture
def proxy():
    """For faults of the store. Its `client` is connected through it."""
    with grpc.insecure_channel(urlsplit(os.environ["TURNSTORE_URL"]).netloc) as channel:
        proxy = Proxy(channel)
        server = grpc.server(ThreadPoolExecutor(4), [proxy])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        with Turnstore(f"http://127.0.0.1:{port}") as proxy.client:
            yield proxy
        server.stop(0).wait()


@pytest.fixture
def remote(link):
    """A client that is connected through `link`."""
    with Turnstore(link.url, retry_for=50) as store:
        store.messages(store.append("", "hello", format="openai-chat").conversation_id)
        yield store
