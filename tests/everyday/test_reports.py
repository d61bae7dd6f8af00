"""Kinds of everyday work that people report as failing in other sandboxes."""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests.agents import conftest
from tests.agents.clients import CLAUDE, CODEX
from tests.everyday.used_home import (
    SECRET,
    assert_no_secret_inside,
    assert_same_inside,
    inside,
    outside,
    put_on_path,
)

provider, providers_ca = conftest.provider, conftest.providers_ca
GEMSPEC = """Gem::Specification.new do |s|
  s.name, s.version, s.summary, s.authors, s.files = "hi", "1.0", "Hi", ["A"], ["lib/hi.rb"]
end
"""


@pytest.fixture(autouse=True)
def _programs(user):
    put_on_path(user, "reports")
    user.project = user.mkdir(user.home / "work/app")


def install_nodes(user, pattern):
    for version in ("18.1.0", "20.1.0"):
        prefix = user.home / pattern.format(version)
        user.write(prefix / "bin/node", f"#!/bin/sh\necho {version}\n", mode=0o755)
        user.write(prefix / "etc/npmrc", f"_authToken={SECRET}")


@pytest.fixture
def runtime_directory(user):
    """Like /run/user/UID, it lies in scratch and away from the home."""
    directory = Path(tempfile.mkdtemp(dir="/var/tmp"))
    shutil.chown(directory, user.uid)
    user.environment["XDG_RUNTIME_DIR"] = str(directory)
    yield directory
    shutil.rmtree(directory)


@pytest.mark.usefixtures("runtime_directory")
def test_fnm_switches_versions_in_the_run_alone(user):
    install_nodes(user, ".local/share/fnm/node-versions/v{}/installation")
    variables = outside(user, 'fnm default 20.1.0; eval "$(fnm env --shell bash)"; env -0')
    user.environment |= dict(each.split("=", 1) for each in variables.split("\0") if each)
    assert inside(user, "node; fnm use 18 >&2; node") == "20.1.0\n18.1.0\n"
    assert outside(user, "node") == "20.1.0\n"
    script = 'eval "$(fnm env --shell bash)"; node; fnm exec --using 18 node'
    assert_same_inside(user, script, "20.1.0\n18.1.0\n")
    assert_no_secret_inside(user)


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_version_manager_that_is_a_function_is_loaded(user, shell):
    """No registry has nvm, so a script with the same layout takes its place."""
    install_nodes(user, ".nvm/versions/node/v{}")
    user.write(user.home / ".nvm/nvm.sh", "nvm() { PATH=$NVM_DIR/versions/node/v$2/bin:$PATH; }\n")
    lines = [
        f'export NVM_DIR="$HOME/.nvm" NPM_TOKEN={SECRET}',
        '[ -s "$NVM_DIR/nvm.sh" ] && \\. "$NVM_DIR/nvm.sh"',
        "alias n=node",
        "function deploy { echo deployed; }",
    ]
    user.write(user.home / f".{shell}rc", "\n".join(lines))
    user.environment["NVM_DIR"] = f"{user.home}/.nvm"
    script = f"{shell} -ic 'nvm use 18.1.0; n' </dev/null"
    assert inside(user, script) == outside(user, script) == "18.1.0\n"
    assert f"--grant 'read ~/.{shell}rc'" in user.run([shell, "-ic", "deploy"]).stderr
    assert inside(user, f"{shell} -ic deploy", f"read ~/.{shell}rc") == "deployed\n"
    assert_no_secret_inside(user)


@pytest.mark.parametrize("directory", [".cache/ccache", ".ccache"])
def test_ccache_hits_the_users_cache(user, directory):
    user.mkdir(user.home / directory)
    settings = ".config/ccache" if directory == ".cache/ccache" else directory
    text = f"max_files = 77\n# remote_storage = http://cache.example|bearer-token={SECRET}\n"
    user.write(user.home / settings / "ccache.conf", text)
    user.write("a.c", "int main() {}\n")
    outside(user, "ccache gcc -c a.c")
    script = "ccache -k max_files; CCACHE_STATSLOG=/dev/stdout ccache gcc -c a.c -o $RANDOM.o"
    assert_same_inside(user, f"({script}) | grep -e 77 -e ^direct", "77\ndirect_cache_hit\n")
    assert_no_secret_inside(user)


def test_sccache_hits_the_users_cache(user):
    user.write("a.c", "int main() {}\n")
    script = "sccache gcc -c a.c; sccache --stop-server | awk '/^Cache hits  / {print $3}'"
    user.environment["SCCACHE_SERVER_UDS"] = f"{user.outside}/sccache.sock"
    assert outside(user, script) == "0\n"
    assert inside(user, script) == outside(user, script) == "1\n"


@pytest.mark.parametrize("directory", [".local/share/gem", ".gem"])
def test_bundler_has_the_users_gems_and_settings(user, directory):
    user.write(user.home / directory / "credentials", f":key: {SECRET}", mode=0o600)
    user.write(user.home / "hi/hi.gemspec", GEMSPEC)
    user.write(user.home / "hi/lib/hi.rb", "puts 'hi'")
    outside(user, "cd ~/hi; gem build hi.gemspec; gem install --user-install --local hi-1.0.gem")
    outside(user, f"bundle config set --global gems.example me:{SECRET}")
    outside(user, "bundle config set --global without docs")
    user.write("Gemfile", "gem 'hi'\n")
    inside(user, "bundle install --local")
    script = "bundle exec ruby -rhi -e 'puts Bundler.settings[:without]'"
    assert_same_inside(user, script, "hi\ndocs\n")
    assert_no_secret_inside(user)


def test_a_downloaded_model_loads_offline(user):
    cache, commit = user.home / ".cache/huggingface", "a" * 40
    user.write(cache / "hub/models--org--model/refs/main", commit)
    user.write(cache / "hub/models--org--model/snapshots" / commit / "config.json", "{}")
    for name in ("token", "stored_tokens"):
        user.write(cache / name, SECRET)
    user.environment |= {"HF_HUB_OFFLINE": "1", "HF_ENDPOINT": "http://127.0.0.1:9"}
    load = "import huggingface_hub as h; print(h.hf_hub_download('org/model', 'config.json'))"
    assert_same_inside(user, f'cat $(python3 -Bc "{load}")', "{}")
    assert_no_secret_inside(user)


def test_linters_follow_settings_in_the_home_and_above_the_project(user):
    user.write(user.home / ".config/ruff/ruff.toml", 'format.quote-style = "single"\n')
    user.write(user.home / ".shellcheckrc", "disable=SC2086\n")
    user.write("a.sh", "#!/bin/sh\necho $1\n")
    script = """shellcheck a.sh; echo 'if x: "a"' | ruff format -"""
    assert inside(user, script) == outside(user, script) == "if x:\n    'a'\n"
    user.write("../ruff.toml", "indent-width = 2\n")
    assert inside(user, script) == outside(user, script) == 'if x:\n  "a"\n'


@pytest.mark.parametrize("client", [CLAUDE, CODEX], ids=lambda client: client.name)
def test_an_agents_shell_has_the_users_path_and_explains_a_function(client, user, provider):
    user.write(user.home / "bin/date", "#!/bin/sh\necho mine\n", mode=0o755)
    user.write(user.home / ".profile", "PATH=~/bin:$PATH\n. ~/.bashrc\n")
    user.write(user.home / ".bashrc", "deploy() { :; }\nalias ..='cd ..'\n")
    path = f"{user.home}/bin:{user.environment['PATH']}:{Path(shutil.which('node')).parent}"
    provider.script = [client.shell("date > out; deploy 2>> out")]
    env = {"PATH": path, "SHELL": "/bin/bash", client.variable: SECRET}
    ran = client.run(user, provider, "write ./", env=env)
    assert ran.returncode == 0, ran.stderr
    first, second = (user.project / "out").read_text().splitlines()
    assert first == "mine"
    # Codex starts each command in a fresh shell, which has no functions whatever the files hold.
    assert second.endswith("add --grant 'read ~/.bashrc'" if client is CLAUDE else "not found")


def test_claude_sees_instructions_above_the_project(user):
    user.write("../CLAUDE.md", "Use tabs.\n")
    flags, env = ["--profile", "claude"], {"ANTHROPIC_API_KEY": SECRET}
    assert user.run("cat ../CLAUDE.md", flags=flags, env=env).stdout == "Use tabs.\n"
    assert user.run("cat ../CLAUDE.md").stdout == ""


def test_build_variables_come_along_less_what_belongs_to_the_host(user):
    debugger = user.write(user.home / ".vscode-server/js-debug/bootloader.js")
    user.environment["NODE_OPTIONS"] = f'--require "{debugger}" --stack-trace-limit=7'
    user.environment["MAKEFLAGS"] = f"s -j2 --jobserver-auth=3,4 -- TOKEN={SECRET}"
    assert inside(user, "node -p Error.stackTraceLimit; echo $MAKEFLAGS") == "7\ns -j2\n"


def test_throwaway_databases_run_in_the_project(user):
    postgres = "initdb -N db >&2; pg_ctl -sw -D db -l log start; psql -Atc 'select 1' postgres"
    assert inside(user, f"{postgres}; pg_ctl -s -D db stop") == "1\n"
    redis = (
        "redis-server >&2 & until redis-cli set a 1; do sleep 0.1; done; redis-cli shutdown save"
    )
    assert inside(user, f"{redis}; wait") == "OK\n"
    assert (user.project / "dump.rdb").exists()
