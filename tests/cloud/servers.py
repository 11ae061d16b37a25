"""Stores on loopback. `isolate` gives every client dummy keys, and loopback for each address that it might ask."""

import contextlib
import http.client
import http.server
import os
import socket
import subprocess
import sys
import threading

from tests.runtime.hosts import until

KEY, SECRET = "dummy-key-id", "dummy-secret-4711"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def isolate():
    """Workers get their environment when they start, so the port is chosen before any store is needed."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        del os.environ[name]
    closed = "127.0.0.1:9"
    os.environ.update(AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET, AWS_EC2_METADATA_DISABLED="true")
    os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}", AWS_METADATA_ENDPOINT=f"http://{closed}")
    os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
    os.environ.update(GCE_METADATA_HOST=closed, GCE_METADATA_IP=closed, IDENTITY_ENDPOINT=f"http://{closed}")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def server(command, port, env=()):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=os.environ | dict(env), **quiet) as process:
        try:
            until(lambda: is_listening(port) or process.poll() is not None, command[0])
            assert process.poll() is None
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def s3(home):
    """MinIO if GDSPIPE_TEST_MINIO names its program, and otherwise moto. Yields a boto3 client."""
    import boto3

    port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
    if minio := os.environ.get("GDSPIPE_TEST_MINIO"):
        env = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
        started = server([minio, "server", home, "--address", f"127.0.0.1:{port}", "--quiet"], port, env)
    else:
        started = server([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port)
    with started:
        client = boto3.client("s3", region_name="us-east-1")

        def is_ready():
            with contextlib.suppress(client.exceptions.ClientError):
                return client.list_buckets()

        until(is_ready, "the store")
        yield client


@contextlib.contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as found:
        found.handle_error = lambda *_: None
        threading.Thread(target=found.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield found
        finally:
            found.shutdown()


class Proxy(http.server.BaseHTTPRequestHandler):
    """Stands before the store. Its server's `fault(method, path)` may give a status, "drop", or "landed"."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if isinstance(fault := self.server.fault(self.command, self.path), int):
            return self.answer(fault, {}, f"<Error><Code>Injected</Code><Key>{KEY}</Key></Error>".encode())
        with contextlib.closing(http.client.HTTPConnection(self.server.store)) as store:
            store.request(self.command, self.path, body, dict(self.headers))
            reply = store.getresponse()
            data = reply.read()
        self.server.sent += len(data)
        if fault == "landed":
            return self.answer(500, {}, b"")
        return self.answer(reply.status, dict(reply.getheaders()), data, cut=fault == "drop")

    def answer(self, status, headers, data, *, cut=False):
        self.send_response_only(status)
        headers = {name.lower(): value for name, value in headers.items() if name.lower() != "transfer-encoding"}
        for name, value in ({"content-length": len(data)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data[: len(data) // 2] if cut else data)
        self.close_connection = self.close_connection or cut

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay
