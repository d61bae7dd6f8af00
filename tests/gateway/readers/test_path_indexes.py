"""What cargo.download, go.download and maven.download allow, and the indexes that they find."""

import zipfile

import pytest

from enforcer.authority.kinds.base import Malformed
from enforcer.user.lib.planning.package_indexes import expand
from tests.gateway.readers.conftest import Desk
from tests.support.servers import HttpServer, Reply

INDEX = "https://registry.example/main/"
DIGEST = "0a" * 32


def judge(*selections, dl="https://files.example/crates"):
    return Desk(selections, (), lambda seen: Reply(200, {"dl": dl}))


def allowed(desk, start, paths):
    return [each for each in paths.split() if desk.send("GET", start + each) == "allowed"]


@pytest.mark.parametrize(
    ("grant", "granted", "refused"),
    [
        (
            "cargo.download {} package=My_Lib*",
            "config.json my/_l/my_lib my/-l/my-lib-sys",
            "ot/he/other xx/_l/my_lib my/_l/my_lib?x my/_l/my_lib/x api/v1/me",
        ),
        ("cargo.download {}", "1/a 2/ab 3/a/abc ab/cd/abcd", "1/ab 3/b/abc ab/cd/"),
        (
            "go.download {} package=corp.example/Team/lib",
            """corp.example/!team/lib/@v/list corp.example/!team/lib/@latest
            corp.example/!team/lib/v2/@v/v2.0.0-!r!c+incompatible.zip
            corp.example/!team/lib/inner/@v/main.info corp.example/!team/@v/list
            sumdb/sums.example/supported sumdb/sums.example/tile/8/1/x001/234.p/5 latest
            lookup/corp.example/!team/lib@v1.0.0 tile/8/data/000""",
            """corp.example/team/lib/@v/list corp.example/Team/lib/@v/list
            corp.example/!team/library/@v/list corp.example/!team/@v/v1.0.0.zip
            corp.example/!team/lib/@v/list?x corp.example/!team/lib/@v/v1.0.0.txt
            sumdb/sums.example/lookup/other.example/lib@v1.0.0 tile/8/0/text""",
        ),
        ("go.download {} package=corp.example/*", "corp.example/@v/list", "corp.ex/@v/list"),
        (
            "maven.download {} package=com.corp:lib",
            """com/corp/lib/1.0/lib-1.0.pom com/corp/lib/1.0/lib-1.0-sources.jar.sha512
            com/corp/lib/maven-metadata.xml.sha1 com/corp/lib/2-SNAPSHOT/maven-metadata.xml
            com/corp/lib/2-SNAPSHOT/lib-2-20240101.120000-1.jar com/corp/maven-metadata.xml
            .meta/prefixes.txt""",
            """com/corp/other/1.0/other-1.0.jar com/corp/lib/1.0/other-1.0.jar com/corp/lib/
            com.corp/lib/1.0/lib-1.0.jar com/corp/lib/inner/1.0/inner-1.0.jar
            com/corp/lib/inner/maven-metadata.xml com/maven-metadata.xml
            com/corp/lib/1.0/lib-1.0.jar?x com/corp/lib/1.0/lib-1.0.jar;x""",
        ),
    ],
)
def test_a_grant_covers_its_packages_and_what_clients_read_on_the_way(grant, granted, refused):
    desk = judge(grant.format(INDEX))
    assert allowed(desk, INDEX, f"{granted} {refused}") == granted.split()
    assert allowed(desk, "https://registry.example/other/", granted) == []
    assert desk.send("PUT", INDEX + granted.split()[0]) == "not-granted"


@pytest.mark.parametrize(
    ("dl", "granted", "refused"),
    [
        ("c", "c/Serde/1.0.0+a/download", "c/other/1.0.0/download c/serde/text/download"),
        ("{prefix}/{crate}.crate", "Se/rd/Serde.crate", "ab/cd/Serde.crate Se/rd/Serde.crate?x"),
        ("{crate}/{crate}-{version}.crate", "serde/serde-1.0.0.crate", "serde/text-1.0.0.crate"),
        ("download?c={crate}", "download?c=serde", "download?c=other download?c=serde&x"),
        ("{sha256-checksum}.crate", "", f"{DIGEST}.crate"),
    ],
)
def test_crates_are_where_the_index_says(dl, granted, refused):
    desk = judge(f"cargo.download {INDEX} package=serde", dl=f"https://files.example/{dl}")
    assert allowed(desk, "https://files.example/", f"{granted} {refused}") == granted.split()
    assert allowed(desk, "https://other.example/", granted) == []
    assert desk.lookups == [("registry.example", "/main/config.json", "registry.example")]


@pytest.mark.parametrize("host", ["files.example", "192.0.2.7", "localhost"])
def test_an_index_leads_only_to_a_public_name_and_sends_no_login_there(host):
    desk = judge(f"cargo.download {INDEX}", dl=f"https://{host}/{{sha256-checksum}}.crate")
    assert desk.send("GET", f"{INDEX}config.json") == "allowed"
    desk.reading.redirected(f"https://{host}/moved?signed")
    for target in (f"{DIGEST}.crate", "moved?signed"):
        verdict = desk.send("GET", f"https://{host}/{target}")
        assert (verdict == "allowed") == (host == "files.example")
        assert desk.reading.credential is None


@pytest.mark.parametrize("host", ["registry.example", "files.example"])
def test_only_the_index_redirects_to_where_the_login_goes(host):
    desk = judge(f"cargo.download {INDEX}", dl=f"https://{host}/crates")
    assert desk.send("GET", f"https://{host}/crates/a/1.0.0/download") == "allowed"
    desk.reading.redirected(f"{INDEX}api/v1/me")
    assert bool(allowed(desk, INDEX, "api/v1/me")) == (host == "registry.example")


def test_a_redirect_is_followed_once_and_cargo_gets_its_token_as_it_is(user, public_ca):
    def respond(seen):
        if seen.path == "/main/config.json":
            return Reply(200, {"dl": f"{INDEX}crates"})
        if seen.path.endswith("/download"):
            return Reply(302, b"", {"Location": f"https://files.example/{seen.path[13]}?signed"})
        return Reply(302, b"", {"Location": "/onward"}) if seen.path == "/b" else Reply()

    crates = " ".join(f"{INDEX}crates/{name}/1.0.0/download" for name in "ab")
    script = f"curl -sL -o /dev/null -w '%{{http_code}} ' https://files.example/a?signed {crates}"
    with HttpServer(respond, public_ca.context("registry.example", "files.example")) as server:
        flags = server.standing_for("registry.example:443", "files.example:443")
        flags += ["--upstream-ca", public_ca.path, "--credential", "registry.example=env:TOKEN"]
        ran = user.run(script, f"cargo.download {INDEX}", flags=flags, env={"TOKEN": "made:up"})
    assert ran.stdout.startswith("403 ok200 enforcer: "), ran.stderr
    assert [(seen.target, seen.headers.get("authorization")) for seen in server.seen] == [
        ("/main/config.json", "made:up"),
        ("/main/crates/a/1.0.0/download", "made:up"),
        ("/a?signed", None),
        ("/main/crates/b/1.0.0/download", "made:up"),
        ("/b?signed", None),
    ]


def indexes(home, selection, files, **variables):
    """The hosts, less `.example`, of a user who has these files."""
    for name, content in files.items():
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            with zipfile.ZipFile(path, "w") as jar:
                for entry, data in content.items():
                    jar.writestr(entry, data)
        else:
            path.write_text(content, newline="\r\n" if "#!" not in content else "\n")
        path.chmod(0o755)
    environment = {"HOME": str(home), "PATH": f"{home}/tool/bin", **variables}
    texts = expand(selection, environment, str(home / "project"))
    return [text.split("/")[2].removesuffix(".example") for text in texts]


def test_cargos_own_registries(workspace):
    settings = """\ufeff
        registries.our-team.index = "sparse+https://overridden.example/"
        registries.cloned.index = "https://git.example/index"
        registries.old.index = "sparse+https://old.example/"
        source.old = { registry = "sparse+https://old.example/", replace-with = "new" }
        source.new.registry = "sparse+https://me:word@new.example/"
    """
    files = {".cargo/config.toml": settings, "tool/bin/cargo": "\0sparse+https://public.example/x"}
    team = {"CARGO_REGISTRIES_OUR_TEAM_INDEX": "sparse+https://team.example/"}
    assert indexes(workspace, "cargo.download cargo", files, **team) == ["public", "team", "new"]
    files[".cargo/config.toml"] += 'source.crates-io.replace-with = "our-team"'
    assert indexes(workspace, "cargo.download cargo", files, **team) == ["team", "new"]
    files = {"project/.cargo/config.toml": settings}
    inside = {"CARGO_HOME": f"{workspace}/project/.cargo"}
    assert indexes(workspace, "cargo.download cargo", files, **inside) == ["public"]


def test_gos_own_proxies_and_checksum_database(workspace):
    files = {"tool/bin/go": """#!/bin/sh\necho '{"GOPROXY":"'$GOPROXY'","GOSUMDB":"'$GOSUMDB'"}'"""}

    def found(proxies, database):
        return indexes(workspace, "go.download go", files, GOPROXY=proxies, GOSUMDB=database)

    proxies = "a.example/go|file:///go, https://b.example,direct,https://unused.example"
    assert found(proxies, "sums.example+12+key") == ["a", "b", "sums"]
    assert found("direct", "sums.example+12+key https://copy.example") == ["copy"]
    with pytest.raises(Malformed, match="no index on the network"):
        found("off", "off")


def test_mavens_own_repositories_and_their_mirrors(workspace):
    def element(tag, **values):
        return f"<{tag}>{''.join(f'<{k}>{v}</{k}>' for k, v in values.items())}</{tag}>"

    def found(*mirrors):
        own = element("repository", id="team", url="https://${env.TEAM}.example")
        own += element("pluginRepository", id="old", url="http://old.example")
        settings = f"<settings xmlns='a'><mirrors>{''.join(mirrors)}</mirrors>{own}</settings>"
        return indexes(
            workspace, "maven.download mvn", {".m2/settings.xml": settings, **files}, TEAM="team"
        )

    central = element("repository", id="central", url="https://public.example")
    blocker = element("mirror", mirrorOf="external:http:*", url="http://no.example", blocked="true")
    files = {
        "tool/bin/mvn": "",
        "tool/bin/m2.conf": "",
        "tool/conf/settings.xml": f"<settings><mirrors>{blocker}</mirrors></settings>",
        "tool/lib/maven-model-builder-3.jar": {
            "org/apache/maven/model/pom-4.0.0.xml": f"<project>{central}</project>"
        },
    }
    assert found() == ["public", "team"]
    assert found(element("mirror", mirrorOf="*,!team", url="https://m.example")) == ["m", "team"]
    with pytest.raises(Malformed, match="unclear"):
        found("<")


def test_the_repositories_in_gradles_init_scripts(workspace):
    script = """
        val company = "https://a.example/maven"  // and not "https://comment.example"
        develocity { server = "https://scans.example" }
        allprojects {
            repositories {
                maven { url = uri(company) }
                /* maven("https://old.example") */
                maven("https://b.example"); maven { setUrl(property("team.url")) }
            }
            publishing { repositories { maven("https://upload.example") } }
        }"""
    files = {".gradle/init.d/company.gradle.kts": script, "tool/bin/gradle": ""}
    files[".gradle/gradle.properties"] = (
        "team.url = https\\://c.example\nx=https://unused.example\n"
    )
    assert indexes(workspace, "maven.download gradle", files) == ["a", "b", "c"]
