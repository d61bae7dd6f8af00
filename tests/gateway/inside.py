"""Small clients to run in a sandbox."""

import socket
import sys
import textwrap

ANYTHING = "http https://api.example/ method=* uses=any"

_PRELUDE = """
import errno, os, socket, sys, time

def dial(host, port=None):
    if port is not None:
        return socket.create_connection((host, port), timeout=20)
    stream = socket.socket(socket.AF_UNIX)
    stream.connect(host)
    return stream

def attempt(*where):
    try:
        with dial(*where) as stream:
            stream.sendall(b"echoed")
            print(stream.recv(100).decode(), flush=True)
    except OSError as error:
        print(errno.errorcode[error.errno], flush=True)

def trusting():
    import ssl
    return ssl.create_default_context(cafile=os.environ["NODE_EXTRA_CA_CERTS"])

def secure(host="api.example"):
    return trusting().wrap_socket(dial(host, 443), server_hostname=host)

def session(host="api.example"):
    import http.client
    return http.client.HTTPSConnection(host, context=trusting(), timeout=20)

def ask(connection, method, path, body=None, **headers):
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    return response.status, response.read()

def rest_of(stream):
    return b"".join(iter(lambda: stream.recv(1 << 16), b""))
"""


def python(script):
    return [sys.executable, "-IS", "-c", _PRELUDE + textwrap.dedent(script)]


def words(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def codes(user):
    return [record["code"] for record in user.journal("denied")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
