"""npm, pnpm, Yarn and bun, for a user who has already used them bare."""

import hashlib
import json
import re
import shutil
import subprocess

import pytest

from tests.everyday.programs import installed
from tests.support.disks import small_disk
from tests.support.npm_registry import GITHUB, JSR, REGISTRY, NpmRegistry
from tests.support.servers import CertificateAuthority, HttpServer, Reply

CLIENTS = ["npm", "pnpm9", "pnpm12", "yarn1", "yarn4", "bun"]
LOCKS = ["package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"]
SCOPED = {"@acme": "https://forge.example/", "@jsr": "https://jsr.example/"}
SECRET = "made-up-secret"
NPMRC = f"""# {SECRET}\r
registry={REGISTRY}\r
@acme:registry={SCOPED["@acme"]}\r
@jsr:registry={SCOPED["@jsr"]}\r
//forge.example/:_authToken={SECRET}\r
save-exact=true\r
"""
YARNRC_YML = f"""npmRegistryServer: {REGISTRY}
npmScopes:
  acme:
    npmAlwaysAuth: true
    npmAuthToken: >-
      {SECRET}
    npmRegistryServer: {SCOPED["@acme"]}
  jsr:
    npmRegistryServer: {SCOPED["@jsr"]}
  other:
    npmAuthToken: {SECRET}
npmRegistries:
  //forge.example:
    npmAuthToken: {SECRET}
"""
GRANTS = ("write ./", "npm.download npm")


class Developer:
    """A user with one client. Bare, a proxy leads every host to the registry."""

    def __init__(self, user, client, registry, proxy, authority):
        self.user, self.client, self.registry = user, client, registry
        self.command = client.rstrip("0123456789")
        programs = installed("javascript") / client / "node_modules/.bin"
        user.environment["PATH"] = f"{programs}:{user.environment['PATH']}"
        self.flags = [*registry.standing_for(*(f"{host}:443" for host in registry.hosts))]
        self.flags += ["--upstream-ca", authority]
        self._network = dict.fromkeys(["HTTPS_PROXY", "YARN_HTTPS_PROXY"], f"http://{proxy}")
        self._network |= {"NODE_EXTRA_CA_CERTS": str(authority), "YARN_ENABLE_TELEMETRY": "0"}
        self._network["npm_config_cafile"] = str(authority)  # the system's npmrc may name another
        self.node = "yarn node" if client == "yarn4" else "node"

    def configure(self):
        self.user.write(self.user.home / ".npmrc", NPMRC)
        if self.client == "yarn4":
            self.user.write(self.user.home / ".yarnrc.yml", YARNRC_YML)

    def new_project(self, path):
        directory = self.user.mkdir(path)
        self.user.write(directory / "package.json", '{"name": "app", "license": "MIT"}\n')
        if self.client == "yarn4":
            self.user.write(directory / "yarn.lock")
        return directory

    def add(self, *names):
        """A script that installs these, and then loads them."""
        return f"{self.command} add {' '.join(names)} >&2 && {self.load(*names)}"

    def load(self, *names):
        return f"{self.node} -p '{json.dumps(names)}.map(require).join(\" \")'"

    def bare(self, script, **options):
        ran = self.user.bare(script, env=self._network, **options)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout.strip()

    def run(self, script, *grants, flags=(), **options):
        ran = self.user.run(script, *grants, flags=[*self.flags, *flags], **options)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran

    def home_files(self, *but):
        """All that the user has outside the projects, and outside a rootless run's own state."""
        skipped = [self.user.project, self.user.home / ".local/state/enforcer", *but]
        return {
            path: path.read_bytes()
            for path in self.user.home.rglob("*")
            if path.is_file() and not any(map(path.is_relative_to, skipped))
        }


def manifests(directory):
    paths = (directory / name for name in ("package.json", *LOCKS))
    return {path.name: path.read_text() for path in paths if path.exists()}


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    """The registries that npm and Yarn use with no settings."""
    home = tmp_path_factory.mktemp("home")
    options = {"cwd": home, "env": {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin"}}
    commands = ("npm", installed("javascript") / "yarn1/node_modules/.bin/yarn")
    answers = (
        subprocess.check_output([c, "config", "get", "registry"], **options) for c in commands
    )
    return [answer.decode().strip().rstrip("/") + "/" for answer in answers]


@pytest.fixture
def public_ca(workspace):
    return CertificateAuthority(workspace)


@pytest.fixture
def registry(public_ca, public):
    hosts = [url.split("/")[2] for url in (REGISTRY, *SCOPED.values(), *public)]
    with NpmRegistry(public_ca.context(*hosts)) as server:
        server.hosts = hosts
        for name in ("warm", "left", "right", "later"):
            server.publish(name)
        server.publish("@acme/lib", SCOPED["@acme"], GITHUB, dependencies={"left": "1"})
        server.publish("@jsr/std__path", SCOPED["@jsr"], JSR)
        yield server


@pytest.fixture
def developer(user, registry, public_ca):
    with HttpServer(lambda _: Reply(then=registry.take)) as proxy:
        yield lambda client: Developer(user, client, registry, proxy.endpoint, public_ca.path)


@pytest.mark.parametrize("client", CLIENTS)
def test_an_install_is_the_same_as_bare(user, developer, client):
    me, names = developer(client), ("right", "@acme/lib", "@jsr/std__path")
    me.configure()
    control = me.new_project(user.home / "control")
    for directory in (control, me.new_project(user.project)):
        me.bare(me.add("warm"), cwd=directory)
    before = me.home_files()

    secrets = f"! grep -rsl {SECRET} ~ /proc/self/environ"
    login = {"flags": ["--credential", "forge.example=env:LOGIN"], "env": {"LOGIN": "given"}}
    ran = me.run(f"{me.add(*names)} && {secrets}", *GRANTS, **login)
    assert ran.stdout.strip() == " ".join(names)
    assert "refused" not in ran.stderr
    assert ("only the run's private cache" in ran.stderr) == (client == "yarn4"), ran.stderr
    assert me.home_files() == before
    sent = {each.headers.get("authorization") for each in me.registry.seen}
    assert "Bearer given" in sent

    assert me.run(me.load(*names), "write ./").stdout == ran.stdout
    me.bare(me.add(*names), cwd=control)
    assert manifests(user.project) == manifests(control)
    assert me.bare(f"{me.add('later')} && {me.load(*names)}") == f"later\n{' '.join(names)}"


@pytest.mark.parametrize("client", CLIENTS)
def test_a_warm_cache_serves_two_runs_at_once_with_no_network(user, developer, client):
    me = developer(client)
    me.configure()
    me.bare(me.add("warm", "@acme/lib"), cwd=me.new_project(user.project))
    me.bare("rm -rf node_modules .pnp.* .yarn; for n in a b; do mkdir $n; cp *.* $n; done")
    requests = len(me.registry.started)
    script = f"echo; read; {me.command} install >&2 && {me.load('warm')}"
    runs = [user.start(f"cd {name}; {script}", "write ./", flags=me.flags) for name in "ab"]
    assert [run.stdout.readline() for run in runs] == ["\n", "\n"]
    for run in runs:
        run.stdin.write("\n")
        run.stdin.flush()
    for run in runs:
        output, errors = run.communicate()
        assert output == "warm\n", errors
    assert len(me.registry.started) == requests
    assert me.bare(f"cd a; {me.load('warm')}; {me.add('later')}") == "warm\nlater"


@pytest.mark.parametrize("client", CLIENTS)
def test_a_lock_file_installs_in_a_home_that_has_nothing(user, developer, client):
    me, names = developer(client), ("@acme/lib", "@jsr/std__path")
    me.configure()
    me.bare(me.add(*names), cwd=me.new_project(user.project))
    me.bare("rm -rf node_modules .pnp.* .yarn ~/.[a-z]*")
    locked = manifests(user.project)
    grants = [f"npm.download {url} package={scope}/*" for scope, url in SCOPED.items()]
    script = f"{me.command} install >&2 && {me.load(*names)}"
    ran = me.run(script, "write ./", *grants, f"npm.download {REGISTRY}")
    assert ran.stdout.strip() == " ".join(names)
    assert manifests(user.project) == locked


@pytest.mark.parametrize(
    ("client", "name"), [*((each, "npm") for each in CLIENTS), ("yarn1", "yarn"), ("yarn4", "yarn")]
)
def test_the_public_registry_gives_the_same_lock_file(user, developer, public, client, name):
    me = developer(client)
    for url in public:  # both names list the same tarballs
        me.registry.publish("left", url)
    me.registry.files[f"{public[1]}left"] = me.registry.files[f"{public[0]}left"]
    control = me.new_project(user.home / "control")
    me.run(me.add("left"), "write ./", f"npm.download {name}", cwd=me.new_project(user.project))
    me.bare(me.add("left"), cwd=control)
    assert manifests(user.project) == manifests(control)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_projects_own_registry_comes_first_and_its_refusal_names_it(user, developer, client):
    me, own = developer(client), "https://forge.example/team/"
    me.configure()
    me.new_project(user.project)
    me.registry.publish("left", own, version="2.0.0")
    user.write(".npmrc", f"registry={own}\n")
    user.write(".yarnrc.yml", f"npmRegistryServer: {own}\n")
    refused = user.run(me.add("left"), *GRANTS, flags=me.flags)
    assert re.findall("to allow it: (.*)", refused.stderr) == [f"--grant 'npm.download {own}'"]
    me.run(me.add("left"), *GRANTS, f"npm.download {own}")
    assert "2.0.0" in manifests(user.project)["package.json"]


@pytest.mark.parametrize(
    ("client", "file", "text"),
    [
        ("pnpm9", ".config/pnpm/rc", f"registry={REGISTRY}\n_authToken={SECRET}\n"),
        (
            "pnpm12",
            ".config/pnpm/config.yaml",
            f'registries:\n  {REGISTRY}:\n    scopes: ["@"]\n'
            f'_auth:\n  {REGISTRY}:\n    "@":\n      authToken: {SECRET}\n',
        ),
        ("yarn1", ".yarnrc", f'registry "{REGISTRY}"\n"//a.example/:_authToken" "{SECRET}"\n'),
        ("yarn4", ".yarnrc.yml", YARNRC_YML),
        (
            "bun",
            ".bunfig.toml",
            f'[install]\nregistry = {{ url = "{REGISTRY}", token = "{SECRET}" }}\n',
        ),
    ],
    ids=CLIENTS[1:],
)
def test_a_clients_own_registry_is_granted_by_its_name(user, developer, client, file, text):
    me = developer(client)
    me.new_project(user.project)
    user.write(user.home / file, text)
    refused = user.run(me.add("left"), "write ./", flags=me.flags)
    grant = f"npm.download {me.command}"
    assert re.findall("to allow it: (.*)", refused.stderr) == [f"--grant '{grant}'"], refused.stderr
    me.bare(me.add("warm"))
    for name, wide in (("left", []), ("right", ["read ~/"])):
        script = f"{me.add(name)} && ! grep -rsl {SECRET} ~"
        assert me.run(script, "write ./", grant, *wide).stdout == f"{name}\n"


@pytest.mark.parametrize("client", ["pnpm12", "bun"])
def test_an_edit_in_node_modules_stays_out_of_the_cache(user, developer, client):
    me = developer(client)
    me.configure()
    me.bare(me.add("warm"), cwd=me.new_project(user.project))
    file, before = user.project / "node_modules/warm/index.js", me.home_files()
    assert file.stat().st_nlink > 1
    me.run(f"""echo '+ "er"' >> {file}""", "write ./")
    assert me.bare(me.load("warm")) == "warmer"
    assert me.home_files() == before


def test_yarn_is_pointed_at_npms_registries(user, developer):
    me = developer("yarn4")
    me.new_project(user.project)
    user.write(user.home / ".npmrc", NPMRC)
    user.write(".yarnrc.yml", "npmAlwaysAuth: true\n")
    login = {"flags": ["--credential", "forge.example=env:LOGIN"], "env": {"LOGIN": "given"}}
    assert me.run(me.add("@acme/lib"), *GRANTS, **login).stdout == "@acme/lib\n"


@pytest.mark.parametrize("client", ["pnpm9", "pnpm12"])
@pytest.mark.parametrize("place", ["home", "another disk", "a mount of its own"])
def test_pnpm_uses_the_store_that_it_uses_bare(user, developer, workspace, client, place):
    me = developer(client)
    me.configure()
    with small_disk(workspace / "disk", f"uid={user.uid},gid={user.uid},mode=755") as disk:
        places = {"home": user.project / "web", "another disk": disk / "code/app"}
        directory = me.new_project(places.get(place, disk))
        start = user.project if place == "home" else directory
        me.run(f"cd {directory}; {me.add('left')}", *GRANTS, cwd=start)
        assert me.bare(f"{me.add('warm')}; {me.load('left')}", cwd=directory) == "warm\nleft"
        me.run(f"cd {directory}; {me.add('right')}", *GRANTS, cwd=start)
        me.bare("pnpm remove left", cwd=directory)


@pytest.mark.parametrize(
    ("client", "file", "text"),
    [
        ("yarn4", ".yarnrc.yml", ""),
        ("pnpm12", "pnpm-workspace.yaml", "virtualStoreType: global\n"),
        ("bun", "bunfig.toml", '[install]\nlinker = "isolated"\nglobalStore = true\n'),
    ],
    ids=["yarn4", "pnpm12", "bun"],
)
def test_a_project_left_pointing_into_the_layer_is_told(user, developer, client, file, text):
    me = developer(client)
    me.configure()
    user.write(file, text)
    me.bare(me.add("warm"), cwd=me.new_project(user.project))
    assert "private cache" not in me.run(f"{me.command} install", *GRANTS).stderr
    ran = me.run(me.add("left"), *GRANTS)
    assert user.bare(me.load("left")).returncode != 0
    [repair] = re.findall("to use them outside, run '(.+)' there", ran.stderr)
    me.bare(repair)
    assert me.bare(me.load("left", "warm")) == "left warm"


@pytest.mark.parametrize(
    ("client", "package", "version"),
    [("pnpm9", "pnpm", "9.15.9"), ("yarn4", "@yarnpkg/cli-dist", "4.19.0")],
)
def test_corepack_fetches_the_projects_client(user, developer, client, package, version):
    me = developer("npm")
    me.configure()
    assert shutil.which("corepack", path=user.environment["PATH"])
    top = installed("javascript") / client / "node_modules" / package
    files = {str(p.relative_to(top)): p.read_bytes() for p in top.rglob("*") if p.is_file()}
    url = me.registry.publish(package, files=files, version=version)
    name = client.rstrip("0123456789")
    pinned = files["bin/yarn.js"] if name == "yarn" else me.registry.files[url]
    wanted = f"{name}@{version}+sha512.{hashlib.sha512(pinned).hexdigest()}"
    user.write("package.json", json.dumps({"name": "app", "packageManager": wanted}))
    before = me.home_files()
    ran = me.run(f"corepack {name} add left >&2 && corepack {name} --version", *GRANTS)
    assert ran.stdout.strip() == version
    assert me.run(f"corepack {name} --version").stdout == ran.stdout
    assert me.home_files() == before
