"""What the JavaScript clients are given, with no client: tests/everyday runs the real ones."""

import json
import tomllib

import pytest
import yaml

from enforcer.integrations.npm import user_indexes
from enforcer.integrations.npm.settings import Registries
from enforcer.policy.ceiling import Ceiling
from enforcer.protocol.plan import Launch
from enforcer.user.lib.planning.launch import prepare
from enforcer.user.lib.planning.package_indexes import expand
from tests.support.npm_registry import GITHUB, JSR, REGISTRY
from tests.support.servers import Reply

FILES = {
    ".npmrc": """\ufeffregistry=https://me:SECRET@packages.example/npm/\r
;//old.example/:_authToken=SECRET\r
//packages.example/:_authToken=SECRET\r
_auth = SECRET\r
sentry_auth_token=SECRET\r
cafile=/SECRET.pem\r
@auth0:registry=https://forge.example/ # SECRET\r
ignore-scripts=true\r
init-author-name=Dev\r
""",
    ".yarnrc": '# SECRET\n"//a.example/:_authToken" SECRET\n--install.ignore-scripts true\n',
    ".yarnrc.yml": """enableScripts: false\r
npmAuthIdent: me:SECRET\r
npmScopes:\r
  only-login:\r
    npmAuthToken: >-\r
      SECRET\r
\r
      SECRET\r
  inline: {npmAuthToken: SECRET, npmRegistryServer: "https://a.example"}\r
  acme:\r
    "npmAuthToken": SECRET\r
    npmRegistryServer: https://yarn.example # SECRET\r
""",
    ".config/pnpm/config.yaml": """_auth:
  https://a.example:
    "@": {authToken: SECRET}
minimumReleaseAgeExclude:
- "@auth/core"
storeDir: ~/store
""",
    ".bunfig.toml": """[install]
registry = { token = "SECRET", url = "https://bun.example/" }
[install.scopes]
a = { url = "https://a.example/", username = "me", password = 'SECRET#SECRET' }
b = "https://b.example/:_authToken=SECRET"
c.url = "https://c.example/"
c.token = "SECRET #SECRET"
""",
}


def test_settings_come_along_and_no_login_does(user):
    for name, text in FILES.items():
        user.write(user.home / name, text)
    for name in ("npm", "pnpm", "yarn", "bun"):
        user.write(user.home / "bin" / name, mode=0o755)
    script = f"""import json, pathlib
print(json.dumps([(pathlib.Path.home() / name).read_text() for name in {list(FILES)}]))"""
    path = {"PATH": f"{user.home}/bin:{user.environment['PATH']}"}
    ran = user.run(["python3", "-c", script], f"npm.download {REGISTRY}", env=path)
    assert "SECRET" not in ran.stdout
    npmrc, yarnrc, yarnrc_yml, pnpm, bunfig = json.loads(ran.stdout)
    assert npmrc.split() == [
        f"registry={REGISTRY}",
        "@auth0:registry=https://forge.example/",
        "ignore-scripts=true",
        "init-author-name=Dev",
    ]
    assert yarnrc == "--install.ignore-scripts true\n"
    assert yaml.load(yarnrc_yml, yaml.BaseLoader) == {
        "enableScripts": "false",
        "npmRegistryServer": REGISTRY.rstrip("/"),
        "npmScopes": {
            "inline": {"npmRegistryServer": "https://a.example"},
            "acme": {"npmRegistryServer": "https://yarn.example"},
        },
    }
    assert yaml.safe_load(pnpm) == {
        "minimumReleaseAgeExclude": ["@auth/core"],
        "storeDir": "~/store",
    }
    scopes = {
        "a": {"url": "https://a.example/"},
        "b": "https://b.example/",
        "c": {"url": "https://c.example/"},
    }
    assert tomllib.loads(bunfig)["install"] == {
        "registry": {"url": "https://bun.example/"},
        "scopes": scopes,
    }


def test_a_token_in_buns_settings_reaches_no_selection(workspace):
    (workspace / ".bunfig.toml").write_text(FILES[".bunfig.toml"])
    assert expand("npm.download bun", {"HOME": str(workspace)}, None) == [
        "npm.download https://bun.example/",
        *(f"npm.download https://{name}.example/ package=@{name}/*" for name in "abc"),
    ]


def test_yarns_own_registry_brings_no_public_one(workspace):
    (workspace / ".yarnrc.yml").write_text(f"npmRegistryServer: {REGISTRY}")
    assert expand("npm.download yarn", {"HOME": str(workspace)}, None) == [
        f"npm.download {REGISTRY}"
    ]


@pytest.mark.parametrize(("entry", "count"), [("npm.download", 2), (f"npm.download {REGISTRY}", 1)])
def test_a_ceiling_need_not_hold_yarns_name_for_the_registry(tmp_path, monkeypatch, entry, count):
    monkeypatch.setattr(user_indexes, "_ask_npm", lambda _: (Registries(REGISTRY), True))
    monkeypatch.setattr(user_indexes, "_yarn_default", lambda _: "https://yarn.example")
    (project := tmp_path / "project").mkdir()
    launch = Launch(
        command=["true"],
        cwd=str(project),
        environment={"HOME": str(tmp_path)},
        grants=["npm.download npm"],
    )
    offers = prepare(launch, [], Ceiling([entry], 0)).plan.offers
    registries = [selection.patterns["registry"] for selection, _ in offers]
    assert registries == [REGISTRY, "https://yarn.example/"][:count]


@pytest.mark.parametrize("layout", [GITHUB, JSR], ids=["github", "jsr"])
def test_a_tarball_in_another_layout_is_allowed_if_listed(desk, layout):
    def url(version, name="@acme/lib"):
        return layout.format(registry=REGISTRY, name=name, version=version, shasum="ab12")

    judge = desk(f"npm.download {REGISTRY} package=@acme/*")
    judge.respond = lambda _: Reply(200, {"versions": {"1": {"dist": {"tarball": url("1.0.0")}}}})
    assert judge.send("GET", url("1.0.0")) == "allowed"
    assert judge.send("GET", url("1.0.1")) == "not-granted"
    assert judge.send("GET", url("1.0.0", "@other/lib")) == "not-granted"
    assert {path for _, path, _ in judge.lookups} == {"/npm/@acme%2Flib"}
