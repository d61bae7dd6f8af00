"""Under `write ./`, real programs say and leave what they would with no sandbox."""

import json
import sys
import zipfile

import pytest

from tests.files.support import GIT, PYTHON, bare_and_confined
from tests.support.people import Daemon, User, run_line

# These record inode numbers or the time.
GIT_CACHES = ("index", "*.pyc")


def works(user, script, unstable=GIT_CACHES, prepare=None):
    if prepare:
        prepared = user.bare("set -e\n" + prepare, env=GIT)
        assert prepared.returncode == 0, prepared.stderr
    result = bare_and_confined(user, "set -eo pipefail\n" + script, unstable, env=GIT)
    assert user.journal("denied", "discarded", "cut-off", "failed") == []
    return result.stdout


FIRST_COMMIT = """
    git init -q -b main .
    mkdir -p src/deep; echo one > src/deep/a; echo two > b; ln -s b link; chmod +x b
    git add .; git commit -qm first
"""
HISTORY = """
    git checkout -qb topic; git mv src lib; echo three >> b; git commit -qam second
    git checkout -q main; echo four > c; git add c; git commit -qm third
    git rebase -q main topic; git checkout -q main; git merge -q --no-ff -m merged topic
    echo dirty >> b; git stash -q; git stash pop -q; git checkout -q -- b
    git tag v1; git branch -q -m topic done; git branch -q -d done
    git config user.name someone; touch junk; git clean -qfd
    git -c pack.threads=1 gc -q; git fsck; git status --short; git log --oneline
"""


def test_git_in_a_new_repository(user):
    assert "merged" in works(user, FIRST_COMMIT + HISTORY)


def test_git_in_an_existing_repository(user):
    assert "merged" in works(user, HISTORY, prepare=FIRST_COMMIT)


def test_git_clone_and_push(user):
    script = """
        git init -q --bare -b main remote.git
        git -C origin remote add up ../remote.git; git -C origin push -qu up main
        git clone -q remote.git linked; git clone -q "file://$PWD/remote.git" copied
        cd copied; git checkout -qb fix; echo more >> b; git commit -qam more
        git push -qu origin fix; cd ../linked; git pull -q origin fix; git log --oneline
        cd ..; cp -a copied spare; mv spare moved; git -C moved status --short; rm -rf linked
    """
    assert "more" in works(user, script, prepare="mkdir origin; cd origin" + FIRST_COMMIT)


def test_git_submodules_and_worktrees(user):
    script = """
        git() { command git -c protocol.file.allow=always "$@"; }
        git init -q -b main super; cd super
        git submodule -q add ../library vendor/library; git commit -qm vendored
        cd ..; git clone -q --recurse-submodules super again; cat again/vendor/library/b
        cd library; git worktree add -q ../side -b side; git worktree add -q ../gone -b gone
        git worktree remove ../gone
        cd ../side; echo side > b; git commit -qam side; git log --oneline
    """
    assert "side" in works(user, script, prepare="mkdir library; cd library" + FIRST_COMMIT)


def test_git_when_the_project_is_a_linked_worktree(user):
    main = user.mkdir(user.home / "main")
    setup = user.bare(FIRST_COMMIT + "git worktree add -q ../project -b side", cwd=main, env=GIT)
    assert setup.returncode == 0, setup.stderr
    script = "echo side > b && git commit -qam side && git checkout -qb next && git gc -q"
    result = user.run(script, "write ./", env=GIT)
    assert result.returncode == 0, result.stderr
    assert user.bare("git fsck && git show next:b", cwd=main).stdout == "side\n"
    assert (main / "b").read_text() == "two\n"


def test_venv_and_pip(user):
    wheel = user.write("tool-1-py3-none-any.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tool/__init__.py", "def main(): print('installed')")
        archive.writestr("tool/.vscode/settings.json", "{}")
        for name, content in {
            "METADATA": "Metadata-Version: 2.1\nName: tool\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ntool = tool:main\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"tool-1.dist-info/{name}", content)
    # Our own pip does the work: compiling a copy of it into each venv takes many seconds.
    script = f"""
        {PYTHON} -m venv --without-pip .venv
        pip() {{ {sys.executable} -m pip -q --python .venv/bin/python "$@"; }}
        pip install --no-index --upgrade --force-reinstall ./*.whl; .venv/bin/tool
    """
    assert works(user, script) == "installed\n"


def test_npm(user):
    manifest = {"name": "tool", "version": "1.0.0", "bin": {"tool": "cli.js"}}
    manifest["scripts"] = {"postinstall": "echo built > built.txt"}
    user.write("package/package.json", json.dumps(manifest))
    user.write("package/cli.js", "#!/usr/bin/env node\nconsole.log('installed')")
    user.write("package/.vscode/settings.json", "{}")
    user.write("package.json", '{"name": "app"}')
    script = """
        npm install --offline --silent --no-audit --no-update-notifier ./tool.tgz
        node_modules/.bin/tool; cat node_modules/tool/built.txt
    """
    assert works(user, script, prepare="tar czf tool.tgz package") == "installed\nbuilt\n"


def test_make_and_gcc(user):
    user.write("main.c", 'int puts(const char *); int main() { puts("built"); }')
    user.write("part.c", "int part;")
    rules = """
        out/app: out/main.o out/part.a; gcc -o $@ $^ && strip $@
        out/%.a: out/%.o; ar rcsD $@ $^
        out/%.o: %.c; mkdir -p out && gcc -MMD -c -o $@ $<
    """
    user.write("Makefile", "\n".join(line.strip() for line in rules.splitlines()))
    script = "make -s -j2; out/app; make -q; rm out/main.o; make -s; install -D out/app bin/app"
    assert works(user, script) == "built\n"


def test_pytest_and_multiprocessing(user):
    tests = """
import multiprocessing, sqlite3
from multiprocessing.shared_memory import SharedMemory

def test_pool(tmp_path):
    with multiprocessing.get_context("forkserver").Pool(2) as pool:
        (tmp_path / "sum").write_text(str(sum(pool.map(abs, [-1, -2]))))
    assert (tmp_path / "sum").read_text() == "3"

def test_sharing():
    with multiprocessing.Manager() as manager:
        assert manager.list([1])[0] == 1
    SharedMemory(create=True, size=8).unlink()

def test_database():
    database = sqlite3.connect("data.db")
    database.executescript("pragma journal_mode=wal; create table t(a); insert into t values(1)")
    assert sqlite3.connect("data.db").execute("select a from t").fetchall() == [(1,)]
"""
    user.write("test_it.py", tests)
    script = f"""
        export TMPDIR=$(mktemp -d) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
        {sys.executable} -m pytest -q | grep -o '3 passed'; rm -r $TMPDIR
    """
    assert works(user, script, unstable=("*.pyc", "data.db*")) == "3 passed\n"


def test_archives_copies_and_editors(user):
    named = user.uid if user.is_rootless else 1234  # a user namespace has no other id
    prepare = f"""
        mkdir -p old/closed old/empty; echo one > old/a; ln old/a old/hard; ln -s a old/soft
        ln -s /nowhere old/dangling; echo two > 'old/closed/naïve name'; chmod 444 old/closed/*
        truncate -s 1M old/sparse; setfattr -n user.note -v kept old/a; mkfifo old/pipe
        setfacl -m u:{named}:r old/sparse; touch -d @1000000000 old/a; chmod 555 old/closed
    """
    script = """
        tmp=$(mktemp -d); tar --xattrs --acls -cf $tmp/old.tar old; mkdir unpacked
        tar --xattrs --acls -xf $tmp/old.tar -C unpacked; cp -a old copied; rsync -aHAX old/ synced
        busybox cp -a old static; stat -c %Y {unpacked/old,copied,synced,static}/a
        sed -i s/one/uno/ old/a copied/a; perl -pi -e s/one/eins/ synced/a
        vim -u NONE -i NONE -es -c 's/one/un/' -c wq static/a
        diff -u old/a static/a > $tmp/change || patch -s old/a < $tmp/change
        rm $tmp/*; mv copied/a $tmp; mv $tmp from-scratch
        gzip -n old/sparse; chmod -R u+w unpacked; rm -r unpacked; cat old/a
        (umask 077; mkdir private; touch private/file)
        cp /bin/true program; ./program; cp /bin/echo program; ./program ran
        flock lock flock -n lock true || echo locked
    """
    assert works(user, script, prepare=prepare) == "1000000000\n" * 4 + "un\nran\nlocked\n"


def test_a_server_and_a_client(user):
    talk = """
import os, socket, tempfile

def talk(family, address):
    with socket.socket(family) as server, socket.socket(family) as client:
        server.bind(address)
        server.listen()
        client.connect(server.getsockname())
        client.sendall(b"heard")
        print(server.accept()[0].recv(5).decode())

talk(socket.AF_INET, ("127.0.0.1", 0))
talk(socket.AF_INET, ("0.0.0.0", 0))
talk(socket.AF_INET6, ("::1", 0))
talk(socket.AF_UNIX, f"\\0abstract-{os.getuid()}")
talk(socket.AF_UNIX, "run/app.sock")
with tempfile.TemporaryDirectory() as scratch:
    talk(socket.AF_UNIX, scratch + "/app.sock")
"""
    user.write("talk.py", talk)
    script = f"""
        mkdir run; {PYTHON} talk.py
        for pipe in pipe run/pipe "$(mktemp -u)"; do
            mkfifo "$pipe"; echo heard > "$pipe" & cat "$pipe"; wait; rm "$pipe"
        done
        echo heard > >(cat); wait $!
    """
    assert works(user, script) == "heard\n" * 10


def test_work_in_a_directory_that_was_removed(user):
    script = """
        mkdir build 'build (deleted)'; cd build; rm -r ../build
        touch lost 2> /dev/null || echo gone
        mkdir ../build; echo x > ../build/f
    """
    assert works(user, script) == "gone\n"


def test_a_signal_interrupts_the_wait_for_a_fifos_reader(user):
    wait = """
import os, signal
os.mkfifo("pipe")
signal.signal(signal.SIGALRM, lambda *_: exit(print("interrupted")))
signal.setitimer(signal.ITIMER_REAL, 0.3)
open("pipe", "w")
"""
    user.write("wait.py", wait)
    assert works(user, f"{PYTHON} wait.py") == "interrupted\n"


def test_opening_files_leaves_a_programs_processors_as_it_set_them(user):
    script = """
import os
every = os.sched_getaffinity(0)
for chosen in (every, {min(every)}, {max(every)}, every):
    os.sched_setaffinity(0, chosen)
    for number in range(50):
        open(f"file{number}", "w").close()
        assert os.sched_getaffinity(0) == chosen
"""
    result = user.run([PYTHON, "-c", script], "write ./")
    assert (result.returncode, len(list(user.project.iterdir()))) == (0, 50), result.stderr


@pytest.mark.needs_root
def test_files_open_where_the_broker_may_not_choose_processors(workspace):
    root = User(0, workspace / "root", Daemon(workspace / "none"))
    forbid = """
import os, sys, pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.ERRNO(1), "sched_setaffinity")
rules.load()
os.execv(sys.argv[1], sys.argv[1:])
"""
    line = run_line("echo saved > file", ["write file"])
    result = root.bare([sys.executable, "-c", forbid, *line])
    assert result.returncode == 0, result.stderr
    assert (root.project / "file").read_text() == "saved\n"


def test_the_grant_suggested_for_a_refused_commit_allows_it(user):
    assert user.bare("set -e\n" + FIRST_COMMIT, env=GIT).returncode == 0
    commit = "git -c user.name=t -c user.email=t@example.org commit -q --allow-empty -m second"
    assert user.run(commit).returncode != 0
    assert user.bare("git log --format=%s").stdout == "first\n"
    assert [record["selection"] for record in user.journal("denied")] == ["write .git/"]
    assert user.run(commit, "write .git/").returncode == 0
    assert user.bare("git log --format=%s").stdout == "second\nfirst\n"


def test_a_tree_granted_without_its_slash_is_refused_with_the_right_grant(user):
    script = "mkdir out && echo saved > out/file"
    assert user.run(script, "write out").returncode != 0
    assert list(user.project.iterdir()) == []
    assert [record["selection"] for record in user.journal("denied")] == ["write out/"]
    assert user.run(script, "write out/").returncode == 0
    assert (user.project / "out/file").read_text() == "saved\n"
