"""The gateway beside a direct connection and mitmproxy, in a network namespace of its own.

    sudo .venv/bin/python -m bench.gateway [--mitmdump PATH]

mitmproxy is no dependency of ours. Install it in another venv, and name its `mitmdump`.
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import uvloop

from tests.support.isolation import isolate
from tests.support.people import Daemon, User, run_line, wait_until
from tests.support.servers import CertificateAuthority

TLS_PORT, PLAIN_PORT, MITM_PORT = 8443, 8080, 8444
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


async def answer(reader, writer):
    """`GET /N` gives N megabytes and then `ok`."""
    with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
        while True:
            blocks = int((await reader.readuntil(b"\r\n\r\n")).split()[1][1:])
            head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (blocks * MB + 2)
            for _ in range(blocks):
                writer.writelines([head, BLOCK])
                head = b""
                await writer.drain()
            writer.write(head + b"ok")


async def serve(tls):
    await asyncio.start_server(answer, "127.0.0.1", PLAIN_PORT)
    await (await asyncio.start_server(answer, "127.0.0.1", TLS_PORT, ssl=tls)).serve_forever()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Route:
    """One way from a client to the server."""

    def __init__(self, user, port, authority, wrap=list, carrier=None):
        self.user, self.port, self.wrap, self.carrier = user, port, wrap, carrier
        self.env = {"SSL_CERT_FILE": str(authority), "CURL_CA_BUNDLE": str(authority)}

    def requests(self, width, seconds=2):
        command = [sys.executable, "-IS", "-c", CLIENT, *map(str, (self.port, width, seconds))]
        done = self.user.bare(self.wrap(command), env=self.env)
        assert done.returncode == 0, done.stderr
        return [float(word) for word in done.stdout.split()]

    def download(self, megabytes, url=None):
        """Megabytes a second, and the carrier's greatest memory in megabytes."""
        url = f"{url or f'https://localhost:{self.port}'}/{megabytes}"
        command = ["curl", "-4fsS", "-o", "/dev/null", "-w", "%{speed_download}", url]
        options = self.user.options(self.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        peak = 0
        with subprocess.Popen(self.wrap(command), **options) as curl:
            while curl.poll() is None:
                peak = max(peak, self._memory())
                time.sleep(0.1)
            assert curl.returncode == 0
            return float(curl.stdout.read()) / MB, peak / MB

    def _memory(self):
        """The largest resident size that any of the carrier's processes has had."""
        sizes = [0]
        for process in self.carrier() if self.carrier else ():
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                sizes.append(int(status.split("VmHWM:")[1].split()[0]) * 1024)
        return max(sizes)


def enforced(user, authority, grant):
    flags = ["--quiet", "--upstream-ca", authority]
    daemon = psutil.Process(user.daemon.process.pid)

    def workers():
        found = []
        for process in daemon.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.uids().real == user.uid:
                    found.append(process)
        return found

    return Route(user, TLS_PORT, authority, lambda line: run_line(line, [grant], flags), workers)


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


def measure(routes, repeats):
    """Routes take turns, so that a busy machine slows them alike."""
    rounds = {name: [] for name in routes}
    for _ in range(repeats):
        for name, route in routes.items():
            latency, rate = route.requests(1)[0] * 1000, route.requests(8)[1]
            _, small = route.download(200)
            rounds[name].append((latency, rate, *route.download(2000), small))
    return {
        name: [*map(statistics.median, zip(*rows, strict=True))] for name, rows in rounds.items()
    }


def report(figures):
    print("| route | ms a request | added | requests/s | TLS MB/s | MB at 0.2 GB | MB at 2 GB |")
    print("|---|---|---|---|---|---|---|")
    for name, (latency, rate, speed, large, small) in figures.items():
        added = latency - figures["direct"][0]
        memory = f"{small:.0f} | {large:.0f}" if large else " | "
        print(f"| {name} | {latency:.2f} | {added:.2f} | {rate:.0f} | {speed:.0f} | {memory} |")
    if "mitmproxy" in figures:
        print(f"\n{figures['enforcer'][1] / figures['mitmproxy'][1]:.1f}x mitmproxy's request rate")
    else:
        print("\nmitmproxy was not measured: pass --mitmdump")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mitmdump")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    isolate()
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        directory.chmod(0o755)
        authority = CertificateAuthority(directory)
        tls = authority.context("localhost")
        server = multiprocessing.get_context("fork").Process(target=lambda: uvloop.run(serve(tls)))
        server.start()
        stack.callback(server.terminate)
        wait_until(lambda: listening(PLAIN_PORT))
        daemon = Daemon(directory / "daemon").start()
        stack.callback(daemon.stop)
        user = User(200_000, directory / "user", daemon)

        direct = Route(user, TLS_PORT, authority.path)
        judged = enforced(user, authority.path, f"http https://localhost:{TLS_PORT}/ uses=any")
        routes = {"direct": direct, "enforcer": judged}
        if arguments.mitmdump:
            routes["mitmproxy"] = start_mitmproxy(
                arguments.mitmdump, directory / "mitmproxy", authority.path, user, stack
            )
        report(measure(routes, arguments.repeats))

        opaque = enforced(user, authority.path, f"connect localhost:{PLAIN_PORT}")
        url = f"http://localhost:{PLAIN_PORT}"
        pairs = [
            [route.download(2000, url)[0] for route in (direct, opaque)]
            for _ in range(arguments.repeats)
        ]
        bare, relayed = map(statistics.median, zip(*pairs, strict=True))
        print(f"`connect` relays {relayed:.0f} MB/s, {relayed / bare:.2f} of direct ({bare:.0f})")


if __name__ == "__main__":
    main()
