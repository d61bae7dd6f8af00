import base64
import contextlib
import shlex
import socket
import sys
import threading

import pytest

from tests.gateway.inside import ANYTHING, codes, python, words
from tests.support.servers import CertificateAuthority, HttpServer, Reply

URL = "https://api.example/hello"
STRICT_PYTHON = f"""
import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen({URL!r}, context=context).read().decode())
"""
JAVA = f"""
public class Get {{
    public static void main(String[] arguments) throws Exception {{
        System.out.write(new java.net.URL("{URL}").openStream().readAllBytes());
        System.out.flush();
    }}
}}
"""
CLIENTS = {
    "curl": ["curl", "-sS", URL],
    "curl with no variables": ["env", "-i", "curl", "-sS", URL],
    "gh": ["env", "GH_TOKEN=made-up", "gh", "api", URL],
    "python": [sys.executable, "-c", STRICT_PYTHON],
    "node": ["node", "-e", f"fetch('{URL}').then(r => r.text()).then(console.log)"],
    "java": ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "Get.java"],
}


def test_clients_trust_the_gateway_with_no_set_up(user, api):
    user.write("Get.java", JAVA)
    script = "; ".join(f"echo $({shlex.join(command)})" for command in CLIENTS.values())
    result = user.run(script, f"http {URL} uses=any", flags=api.flags)
    shown = dict(zip(CLIENTS, result.stdout.splitlines(), strict=True))
    assert shown == dict.fromkeys(CLIENTS, "ok"), result.stderr
    assert [seen.target for seen in api.seen] == ["/hello"] * len(CLIENTS)


def test_git_trusts_the_gateway(user, api):
    commit = "1" * 40
    refs = f"{commit}\trefs/heads/main\n".encode()
    api.respond = lambda seen: Reply(body=refs) if "refs" in seen.path else Reply(404)
    result = user.run("git ls-remote https://api.example/a/b.git", ANYTHING, flags=api.flags)
    assert words(result) == [commit, "refs/heads/main"]


def test_each_run_has_its_own_authority_and_sees_no_key(user, api, public_ca):
    key = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
    both = user.write(user.outside / "both.pem", key + public_ca.path.read_text())
    script = 'cat "$NODE_EXTRA_CA_CERTS" "$SSL_CERT_FILE"; env'
    first, second = (user.run(script, flags=["--upstream-ca", both]).stdout for _ in range(2))
    assert "PRIVATE KEY" not in first
    assert first.split("-----")[6] != second.split("-----")[6]
    assert first.split("-----")[2] == second.split("-----")[2]


def test_a_bad_certificate_gets_no_request_and_spends_no_use(user, serve, public_ca, workspace):
    faults = {
        "stranger.example": CertificateAuthority(workspace).context("stranger.example"),
        "misnamed.example": public_ca.context("other.example"),
        "expired.example": public_ca.context("expired.example", days=-1),
    }
    servers = {host: serve(HttpServer(tls=tls)) for host, tls in faults.items()}
    flags = [word for host in faults for word in servers[host].standing_for(f"{host}:443")]
    urls = [f"https://{host}/" for host in faults]
    grants = [f"http {url}" for url in urls]
    flags += ["--upstream-ca", public_ca.path]
    shown = user.run(["curl", "-si", *urls], *grants, flags=flags).stdout
    assert shown.count("HTTP/1.1 502") == shown.count("certificate is not trusted") == 3
    assert not any(server.started for server in servers.values())
    assert user.journal("consumed") == []


def test_an_unusable_upstream_ca_is_named(user):
    result = user.run("true", flags=["--upstream-ca", user.write("ca.der", b"\x30\x82")])
    assert result.returncode == 125
    assert "not a file of PEM certificates" in result.stderr


def test_the_dialled_name_the_handshake_and_the_host_header_must_agree(user, api):
    script = """
        import ssl
        def status(server_name, host):
            stream = ssl._create_unverified_context().wrap_socket(
                dial("api.example", 443), server_hostname=server_name
            )
            stream.sendall(f"GET / HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n".encode())
            print(stream.recv(100).split()[1].decode())
        status("other.example", "api.example")
        status("api.example", "other.example")
        status("other.example", "other.example")
        status("api.example", "api.example:8443")
        status("API.example", "Api.Example.:443")
    """
    result = user.run(python(script), ANYTHING, "http https://other.example/", flags=api.flags)
    assert words(result) == ["421"] * 4 + ["200"]
    assert [seen.headers["host"] for seen in api.started] == ["api.example"]
    assert set(codes(user)) == {"host-mismatch"}


def test_connect_alone_is_opaque_and_a_finer_grant_wins_over_it(user, api, public_ca):
    user.write("public.pem", public_ca.path.read_text())
    end_to_end = f"curl -s --cacert public.pem -H 'Cookie: mine' {URL}"
    assert words(user.run(end_to_end, "connect api.example:443", flags=api.flags)) == ["ok"]
    assert api.seen[0].headers["cookie"] == "mine"
    grants = "connect api.example:443", "http https://api.example/docs/"
    assert "you have not allowed" in user.run(["curl", "-s", URL], *grants, flags=api.flags).stdout
    assert len(api.started) == 1


def test_a_client_that_pins_its_authority_is_told_what_to_grant(user, api, public_ca):
    user.write("public.pem", public_ca.path.read_text())
    result = user.run(
        f"curl -s --cacert public.pem --capath . {URL}", f"http {URL}", flags=api.flags
    )
    assert (result.stdout, api.connections) == ("", 0)
    assert "--grant 'connect api.example:443'" in result.stderr


def tunnel_to(server):
    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def carry(stream):
        with socket.create_connection(("127.0.0.1", server.port)) as onward:
            threading.Thread(target=copy, args=(onward, stream), daemon=True).start()
            copy(stream, onward)

    return lambda seen: Reply(then=carry) if seen.method == "CONNECT" else Reply(body=b"plain")


@pytest.mark.parametrize("grant", [f"http {URL}", "connect api.example:443"])
def test_the_users_proxy_is_used_and_stays_outside(user, api, serve, public_ca, grant):
    proxy = serve(HttpServer(tunnel_to(api)))
    address = f"http://me:p%40ssword@{proxy.endpoint}"
    script = f"curl -s {URL}; echo; curl -s http://plain.example/a; echo; env | grep -ci _proxy="
    result = user.run(
        script,
        grant,
        "http http://plain.example/a",
        flags=["--upstream-ca", public_ca.path],
        env={"HTTPS_PROXY": address, "http_proxy": address},
    )
    assert result.stdout.split() == ["ok", "plain", "0"]
    assert [seen.target for seen in proxy.seen] == ["api.example:443", "http://plain.example/a"]
    login = "Basic " + base64.b64encode(b"me:p@ssword").decode()
    assert {seen.headers["proxy-authorization"] for seen in proxy.seen} == {login}
    assert "proxy-authorization" not in api.seen[0].headers
