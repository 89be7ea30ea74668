"""A real S3 server and a real Dask cluster, and a proxy that adds latency and faults."""

import http.client
import http.server
import json
import random
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

HOST, KEY, SECRET = "127.0.0.1", "dummy-key", "dummy-secret"
WEED = shutil.which("weed") or shutil.which("weed", path=Path(sys.prefix, "seaweedfs/bin"))


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
            for _ in range(count)
        ]


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": HOST,
        "no_proxy": HOST,
    }


@contextmanager
def running(command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet | options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def seaweed(folder):
    """Gives the port, and a client that shares no code with shardkit. The bucket is "data"."""
    import botocore.config
    import botocore.session

    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    settings = ports | {
        "dir": folder,
        "ip": HOST,
        "ip.bind": HOST,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 1024,
        "master.raftHashicorp": "true",
        "volume.max": 32,
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }
    client = botocore.session.Session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=f"http://{HOST}:{ports['s3.port']}",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=botocore.config.Config(
            retries={"max_attempts": 0}, proxies={}, signature_version="s3v4"
        ),
    )
    with running(
        [WEED, "server", *(f"-{name}={value}" for name, value in settings.items())], cwd=folder
    ):
        deadline = time.monotonic() + 90
        while True:
            try:
                with suppress(
                    client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou
                ):
                    client.create_bucket(Bucket="data")
                client.put_object(Bucket="data", Key="ready", Body=bytes(10**5))
                break
            except Exception:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
        yield ports["s3.port"], client


class Proxy(http.server.ThreadingHTTPServer):
    """Passes requests on unchanged. `log` has the method, path and size of each answer."""

    request_queue_size = 128
    FAULTS = ("drop", "short", 500, 503, 429)

    def __init__(self, upstream):
        super().__init__((HOST, 0), _Forwarding)
        self.upstream, self.port = upstream, self.server_address[1]
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self, latency=0, fault_rate=0, faults=FAULTS, only="", may_list=True):
        self.latency, self.fault_rate, self.faults, self.only = latency, fault_rate, faults, only
        self.may_list = may_list
        """Without that permission, S3 answers 403 for a missing key too."""
        self.rng, self.log, self.injected = random.Random(0), [], []

    def downloaded(self, part):
        return sum(size for method, path, size in self.log if method == "GET" and part in path)

    def handle_error(self, request, client_address):
        pass


class _Forwarding(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(proxy.latency)
        is_faulty = proxy.only in self.path and proxy.rng.random() < proxy.fault_rate
        if fault := is_faulty and proxy.faults[len(proxy.injected) % len(proxy.faults)]:
            proxy.injected.append(fault)
        if isinstance(fault, int) and fault:
            return self.answer(fault, [("Content-Length", "0")], b"")
        upstream = http.client.HTTPConnection(HOST, proxy.upstream)
        upstream.request(
            self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"}
        )
        answer = upstream.getresponse()
        content, headers = (
            answer.read(),
            [h for h in answer.getheaders() if h[0] != "Transfer-Encoding"],
        )
        upstream.close()
        headers += [] if answer.getheader("Content-Length") else [("Content-Length", len(content))]
        proxy.log.append((self.command, self.path, len(content)))
        if not proxy.may_list and (answer.status == 404 or "list-type=" in self.path):
            return self.answer(403, [("Content-Length", "0")], b"")
        self.close_connection = bool(fault)
        if fault != "drop":  # The request has taken effect, and its answer is lost.
            self.answer(answer.status, headers, content[: len(content) // 2] if fault else content)
        return None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)


@contextmanager
def dask_cluster(folder, workers, **options):
    """Gives the scheduler's address, and the worker processes."""
    ports = free_ports(2 + workers)
    address, command = f"tcp://{HOST}:{ports[0]}", [sys.executable, "-m", "dask"]

    def bound(port):
        return ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:{port}"]

    with ExitStack() as stack:
        stack.enter_context(
            running([*command, "scheduler", "--port", ports[0], *bound(ports[1])], **options)
        )
        worker = [
            *command,
            "worker",
            address,
            "--no-nanny",
            "--nthreads",
            1,
            "--local-directory",
            folder,
        ]
        yield (
            address,
            [
                stack.enter_context(running([*worker, *bound(port)], **options))
                for port in ports[2:]
            ],
        )
