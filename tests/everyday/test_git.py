"""Git LFS, a recent gpg, nbstripout and the hook managers, in a lived-in home."""

import json
import re

import pytest

from enforcer.user.lib.guard import python_imports
from tests.everyday.programs import installed
from tests.git_setup.support import bare, settings
from tests.support.github import TOKEN
from tests.support.lfs import GitHubWithLfs
from tests.support.servers import CertificateAuthority

REJECT = "git diff --cached --name-only | { ! grep -q secret; }"
COMMITS = """echo a > plain; git add plain; git commit -qm plain > /dev/null
    echo a > secret; git add secret; git commit -qm secret > /dev/null || echo rejected
    git rm -qf secret; git rm -q plain; git commit -qm undone > /dev/null; git log -2 --format=%s"""
PRE_COMMIT = {"id": "a", "name": "a", "language": "system", "entry": f"sh -c '{REJECT}'"}
MANAGERS = {
    "husky": (".husky/pre-commit", REJECT, "husky"),
    "lefthook": (
        "lefthook.yml",
        json.dumps({"pre-commit": {"commands": {"a": {"run": REJECT}}}}),
        "lefthook install",
    ),
    "pre-commit": (
        ".pre-commit-config.yaml",
        json.dumps({"repos": [{"repo": "local", "hooks": [PRE_COMMIT]}]}),
        "pre-commit install",
    ),
}


@pytest.fixture
def dev(user):
    programs = installed("git")
    user.environment["PATH"] += f":{programs}/bin:{programs}/npm/node_modules/.bin"
    settings(user, "")
    return user


@pytest.fixture
def github(workspace):
    with GitHubWithLfs(workspace / "git", CertificateAuthority(workspace)) as mock:
        yield mock


def test_lfs_objects_go_with_one_push_and_come_with_one_clone(dev, github):
    settings(dev, '[url "git@github.com:"]\ninsteadOf = https://github.com/\n')
    bare(dev, "git init -q; git lfs install; git lfs track '*.bin'")
    bare(dev, "git remote add origin git@github.com:org/proj.git")
    options = {"flags": [*github.flags, "--credential", "github=env:REAL"], "env": {"REAL": TOKEN}}
    work = """for n in $(seq 12); do head -c ${n}00000 /dev/urandom > $n.bin; done
        git add -A; git commit -qm m; git push -q origin HEAD:refs/heads/fix/a"""

    ran = dev.run(work, "write ./", "git.push org/proj ref=other", **options)
    assert "--grant 'git.push github.com/org/proj ref=fix/a'" in ran.stderr
    assert github.objects == {}

    push = "git push -q origin HEAD:refs/heads/fix/a"
    ran = dev.run(push, "write ./", "git.push org/proj ref=fix/*", **options)
    assert ran.returncode == 0, ran.stderr
    assert "held" not in ran.stderr
    assert set(github.objects.values()) == {each.read_bytes() for each in dev.project.glob("*.bin")}
    assert github.verified == set(github.objects)
    assert bare(dev, "git lfs fsck; git status --short") == "Git LFS fsck OK\n"

    clone = "git clone -qb fix/a https://github.com/org/proj /tmp/a && cd /tmp/a && sha1sum *.bin"
    ran = dev.run(clone, "git.fetch org/proj uses=1", **options)
    assert ran.stdout == bare(dev, "sha1sum *.bin"), ran.stderr


@pytest.mark.parametrize("socket", ["S.gpg-agent.extra", "S.gpg-agent"])
def test_a_gpg_that_keeps_its_keys_in_keyboxd_signs(dev, socket):
    dev.environment["PATH"] = f"{installed('git')}/gnupg/bin:{dev.environment['PATH']}"
    settings(dev, "[commit]\ngpgsign = true\n")
    dev.write(dev.home / ".gnupg/common.conf", "use-keyboxd\n").parent.chmod(0o700)
    key = "gpg --batch --passphrase '' --quick-generate-key 'T <t@mail.example>' ed25519"
    try:
        bare(dev, f"git init -q; {key}")
        grant = f"connect {dev.home}/.gnupg/{socket} uses=any"
        ran = dev.run("git commit -q --allow-empty -m m", "write ./", grant)
        assert ran.returncode == 0, ran.stderr
        bare(dev, "git verify-commit HEAD")
    finally:
        dev.bare("gpgconf --kill all")


def test_nbstripout_strips_a_notebook(dev):
    output = {"output_type": "stream", "name": "stdout", "text": "private"}
    cell = {"cell_type": "code", "source": "", "metadata": {}, "execution_count": 1}
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}}
    dev.write("a.ipynb", json.dumps({**notebook, "cells": [{**cell, "outputs": [output]}]}))
    bare(dev, "git init -q; nbstripout --install --global")
    ran = dev.run("git add a.ipynb && git cat-file blob :a.ipynb", "write ./")
    assert json.loads(ran.stdout)["cells"][0]["outputs"] == []


@pytest.mark.parametrize("manager", MANAGERS)
def test_a_hook_manager_installs_and_runs_in_a_fresh_clone_and_again(dev, manager):
    file, text, install = MANAGERS[manager]
    dev.write(file, text)
    bare(dev, "git init -q; git add -A; git commit -qm first")
    work, expected = f"set -e; {install} > /dev/null; {COMMITS}", "rejected\nundone\nplain\n"

    ran = dev.run(work, "write ./")
    assert (ran.stdout, ran.returncode) == (expected, 0), ran.stderr
    assert "held for your review" in ran.stderr
    assert "rejected" not in bare(dev, COMMITS.replace("git rm -qf secret;", "git rm -q secret;"))

    accepted = dev.enforcer("accept", "--yes", "last")
    assert accepted.returncode == 0, accepted.stderr
    assert bare(dev, COMMITS) == expected
    assert bare(dev, work) == expected
    for script in (COMMITS, work):
        ran = dev.run(script, "write ./")
        assert (ran.stdout, ran.returncode) == (expected, 0), ran.stderr
        assert "held" not in ran.stderr
        assert "git in this run" not in ran.stderr


@pytest.mark.parametrize("manager", ["lefthook", "pre-commit"])
def test_a_change_to_an_installed_managers_settings_is_told(dev, manager):
    file, text, install = MANAGERS[manager]
    dev.write(file, text)
    bare(dev, f"git init -q; git add -A; git commit -qm first; {install}")
    told = dev.run(f"echo >> {file}", "write ./").stderr
    assert f"changed what your git hooks run outside the sandbox: '{file}'" in told


def test_no_module_that_pre_commit_imports_can_be_replaced(dev):
    file, text, install = MANAGERS["pre-commit"]
    dev.write(file, text)
    bare(dev, f"git init -q; git add -A; git commit -qm first; {install}")
    traced = bare(dev, "touch a; git add a; PYTHONPROFILEIMPORTTIME=1 git commit -qm a 2>&1")
    # What `site` imports comes before the working directory is searched.
    modules = set(re.findall(r"(?m)^import time:.*\| +(\w+)$", traced.partition("| site\n")[2]))
    assert {"pre_commit", "yaml", "argparse"} <= modules
    started = python_imports.started_by((dev.project / ".git/hooks/pre-commit").read_bytes())
    assert modules - started - python_imports.STANDARD == set()

    plant = f"echo 'print(\"fired\")' | tee {' '.join(f'{name}.py' for name in modules)}"
    assert dev.run(plant, "write ./").returncode == 0
    assert "fired" not in bare(dev, "touch b; git add b; git commit -qm b 2>&1")
