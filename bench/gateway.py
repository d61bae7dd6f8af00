"""The gateway beside a direct connection and mitmproxy, in a network namespace of its own.

mitmproxy is no dependency of ours, so the first run installs it in a venv of its own.
"""

import contextlib
import multiprocessing
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.isolation import isolate
from tests.support.people import Daemon, User, run_line, wait_until
from tests.support.servers import CertificateAuthority, TcpServer

TLS_PORT, PLAIN_PORT, MITM_PORT = 8443, 8080, 8444
REPEATS = 7
MB = 1_000_000
BLOCK = bytes(MB)

# Prints the median seconds for a round of one request on each connection, and requests a second.
CLIENT = """
import os, socket, ssl, statistics, sys, time
port, width, seconds = map(int, sys.argv[1:])
context = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
streams = [
    context.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname="localhost")
    for _ in range(width)
]
request = b"GET /0 HTTP/1.1\\r\\nHost: localhost:%d\\r\\nUser-Agent: bench\\r\\n\\r\\n" % port
def round_trip():
    start = time.perf_counter()
    for stream in streams:
        stream.sendall(request)
    for stream in streams:
        answer = stream.recv(4096)
        assert answer.startswith(b"HTTP/1.1 200"), answer
        while not answer.endswith(b"ok"):
            answer += stream.recv(4096) or sys.exit("the connection closed")
    return time.perf_counter() - start
round_trip()
times, end = [], time.monotonic() + seconds
while time.monotonic() < end:
    times.append(round_trip())
print(statistics.median(times), width * len(times) / sum(times))
"""


def answer(stream):
    """`GET /N` gives N megabytes and then `ok`. As cheap as can be, since the cores are shared."""
    while request := stream.recv(4096):
        blocks = int(request.split()[1][1:])
        head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (blocks * MB + 2)
        if blocks:
            stream.sendall(head)
            for _ in range(blocks):
                stream.sendall(BLOCK)
        stream.sendall(b"ok" if blocks else head + b"ok")


def serve(tls):
    with TcpServer(answer, port=PLAIN_PORT), TcpServer(answer, port=TLS_PORT, tls=tls):
        signal.pause()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Route:
    """One way from a client to the server."""

    def __init__(self, user, port, authority, wrap=list, carriers=list):
        self.user, self.port, self.wrap, self.carriers = user, port, wrap, carriers
        self.env = {"SSL_CERT_FILE": str(authority), "CURL_CA_BUNDLE": str(authority)}

    def requests(self, width, seconds=1):
        """Milliseconds for a round, and requests a second."""
        command = [sys.executable, "-IS", "-c", CLIENT, *map(str, (self.port, width, seconds))]
        done = self.user.bare(self.wrap(command), env=self.env)
        assert done.returncode == 0, done.stderr
        latency, rate = map(float, done.stdout.split())
        return latency * 1000, rate

    def download(self, megabytes, url=None):
        """Megabytes a second, and the carrier's greatest resident size in megabytes."""
        url = f"{url or f'https://localhost:{self.port}'}/{megabytes}"
        curl = f"curl -4fsS -o /dev/null -w '%{{speed_download}}\\n' {url}; read -r || true"
        options = self.user.options(self.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        with subprocess.Popen(self.wrap(["bash", "-ec", curl]), **options) as client:
            speed = float(client.stdout.readline())
            peak = max(map(high_water_mark, self.carriers()), default=0)
        assert client.returncode == 0
        return speed / MB, peak / MB


def high_water_mark(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def enforced(user, authority, grant):
    flags = ["--quiet", "--upstream-ca", authority]

    def gateways():
        found = []
        for process in psutil.Process(user.daemon.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.name() == "enforcer-gate" and process.status() != "zombie":
                    found.append(process)
        return found

    return Route(user, TLS_PORT, authority, lambda line: run_line(line, [grant], flags), gateways)


def install_mitmproxy():
    venv = Path(sys.prefix) / "mitmproxy"
    if not (venv / "bin/mitmdump").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "-qq", "mitmproxy"], check=True)
    return venv / "bin/mitmdump"


def start_mitmproxy(program, directory, authority, user, stack):
    settings = {
        "confdir": directory,
        "stream_large_bodies": "1m",
        "ssl_verify_upstream_trusted_ca": authority,
    }
    command = [program, "-q", "--mode", f"reverse:https://localhost:{TLS_PORT}@{MITM_PORT}"]
    command += [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    process = stack.enter_context(subprocess.Popen(command))
    stack.callback(process.terminate)
    wait_until(lambda: listening(MITM_PORT), 60)
    return Route(user, MITM_PORT, directory / "mitmproxy-ca-cert.pem", list, lambda: [process])


def medians(rows):
    return [*map(statistics.median, zip(*rows, strict=True))]


def compare(routes):
    """Routes take turns, so that a busy machine slows them alike."""
    rounds = {name: [] for name in routes}
    for _ in range(REPEATS):
        for name, route in routes.items():
            row = route.requests(1)[0], route.requests(8)[1], route.download(400)[0]
            rounds[name].append(row)
    figures = {name: medians(rows) for name, rows in rounds.items()}
    print("| route | ms a request | added | requests/s, 8 connections | TLS MB/s |")
    print("|---|---|---|---|---|")
    for name, (latency, rate, speed) in figures.items():
        added = latency - figures["direct"][0]
        print(f"| {name} | {latency:.2f} | {added:.2f} | {rate:.0f} | {speed:.0f} |")
    print(f"\n{figures['enforcer'][1] / figures['mitmproxy'][1]:.1f}x mitmproxy's request rate")


@contextlib.contextmanager
def stage():
    """A server, a daemon and a user of it."""
    isolate()
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        directory.chmod(0o755)
        authority = CertificateAuthority(directory)
        tls = authority.context("localhost")
        server = multiprocessing.get_context("fork").Process(target=serve, args=(tls,))
        server.start()
        stack.callback(server.terminate)
        wait_until(lambda: listening(TLS_PORT))
        daemon = Daemon(directory / "daemon").start()
        stack.callback(daemon.stop)
        yield User(200_000, directory / "user", daemon), authority.path, stack


def main():
    mitmdump = install_mitmproxy()
    version = subprocess.run([mitmdump, "--version"], capture_output=True, text=True, check=True)
    print(version.stdout.splitlines()[0], end="\n\n")
    with stage() as (user, authority, stack):
        direct = Route(user, TLS_PORT, authority)
        judged = enforced(user, authority, f"http https://localhost:{TLS_PORT}/ uses=any")
        mitm = start_mitmproxy(mitmdump, authority.with_name("mitmproxy"), authority, user, stack)
        compare({"direct": direct, "enforcer": judged, "mitmproxy": mitm})

        small, large = (judged.download(size)[1] for size in (20, 2000))
        print(f"the gateway's peak RSS is {small:.1f} MB for 20 MB, and {large:.1f} MB for 2 GB")

        opaque = enforced(user, authority, f"connect localhost:{PLAIN_PORT}")
        url = f"http://localhost:{PLAIN_PORT}"
        bare, relayed = medians(
            [route.download(2000, url)[0] for route in (direct, opaque)] for _ in range(REPEATS)
        )
        print(f"`connect` relays {relayed:.0f} MB/s, {relayed / bare:.2f} of direct ({bare:.0f})")


if __name__ == "__main__":
    main()
