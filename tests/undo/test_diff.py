import os
import pty
import subprocess

import pytest

from tests.files.support import differences, snapshot
from tests.undo.support import COMMITTED, change, prepared, undo

START = r"""
    mkdir -p src/deep lib/in docs; seq 30 > src/long; echo two > src/deep/b; echo c > docs/c
    seq 5 > lib/in/moves; seq 9 > lib/edited; ln -s edited lib/link; ln -s docs link
    printf 'no end' > open; printf 'dos\r\n' > dos; echo x > tool; echo x > retyped; : > empty
    echo old > 'a b'; echo same > same; seq 51000 > big.log; echo 1 > single
"""
EVERY_KIND = r"""
    sed -i 's/^2$/two/; s/^29$/-- x/' src/long; rm -r docs empty; mv lib pkg; echo 10 >> pkg/edited
    ln -sfn src link; printf ' yet' >> open; printf 'more\r\n' >> dos; chmod +x tool
    rm retyped; ln -s tool retyped; echo new > 'a b'; echo same > same; touch src/deep/b
    echo last >> big.log; mv single 'moved "é'; : > nothing; printf '\xff\e[2J\n' > $'odd\n\ename'
    echo x > passing; rm passing
"""


def diff(user, *arguments, run="last"):
    return user.enforcer("diff", run, *arguments, errors="surrogateescape")


def on_a_terminal(user, *arguments):
    screen, terminal = pty.openpty()
    options = user.options(env={"NO_COLOR": "1"}, stdout=terminal)
    subprocess.run(["enforcer", *arguments], check=True, **options)
    os.close(terminal)
    with open(screen, "rb") as shown:
        return shown.read1().decode().replace("\r\n", "\n")


def files(tree):
    return {name: found for name, found in tree.items() if not found[0].startswith("d")}


def test_the_patch_redoes_the_run_and_the_list_names_each_change(user):
    before = prepared(user, START + "cp -a . ../copy")
    change(user, EVERY_KIND)
    after = snapshot(user.project)
    assert diff(user, "--stat").stdout.splitlines() == [
        "changed  a b  +1 -1",
        "changed  big.log  +1 -0",
        "deleted  docs/c  +0 -1",
        "changed  dos  +1 -0",
        "deleted  empty  +0 -0",
        "changed  link  +1 -1",
        'renamed  single -> moved "é',
        "new      nothing  +0 -0",
        r"new      odd\n\x1bname  +1 -0",
        "changed  open  +1 -1",
        "renamed  lib/edited -> pkg/edited  +1 -0",
        "renamed  lib/in/moves -> pkg/in/moves",
        "renamed  lib/link -> pkg/link",
        "deleted  retyped  +0 -1",
        "new      retyped  +1 -0",
        "changed  src/long  +2 -2",
        "changed  tool  mode 644 -> 755",
        "17 files, +10 -7",
    ]
    shown = on_a_terminal(user, "diff", "last")
    assert "\n+«byte ff»«\\x1b»[2J\n" in shown
    assert shown.replace("\n", "").isprintable()

    assert user.bare("enforcer diff last | patch -p1 -d ../copy").returncode == 0
    assert differences(files(after), files(snapshot(user.home / "copy"))) == {}
    assert undo(user).returncode == 0
    assert snapshot(user.project) == before
    redone = user.bare("set -eo pipefail; enforcer diff last > ../patch; git apply ../patch")
    assert differences(files(after), files(snapshot(user.project))) == {}, redone.stderr


def test_counted_and_binary_files_show_and_gits_own_only_by_name(user):
    before = prepared(user, COMMITTED + r"; printf 'a\0b' > image")
    notes = user.write(user.home / "notes", "mine\n")
    change(
        user,
        "echo run >> ~/notes; head -c 999 /dev/urandom > image",
        f"write {notes}",
        "write image",
    )
    assert "+++ b/../notes\n@@ -1,1 +1,2 @@\n mine\n+run\n" in diff(user).stdout
    assert user.bare("enforcer diff last . | git apply --reverse").returncode == 0
    assert snapshot(user.project) == before

    change(user, "echo two > a; git commit -qam two; echo x > .git/hooks/pre-commit; mkdir d")
    result = diff(user, "--stat")
    *rows, folded = result.stdout.splitlines()
    assert rows == ["changed  a  +1 -1", "new      d  directory", "2 files, +1 -1"]
    assert folded.startswith("# .git/: ")
    assert "1 held file" in result.stderr
    assert "\n+two\n" in diff(user, ".git/COMMIT_EDITMSG").stdout
    assert "changed nothing at 'image'" in diff(user, "image").stderr


@pytest.mark.needs_service("root does not read rootless state")
def test_it_says_what_has_changed_since_and_shows_no_hidden_file(user, root):
    prepared(user, "echo 0 | tee edited later gone; echo KEY=old-secret > .env; truncate -s 2G big")
    script = "echo 1 | tee edited later gone big .env.local '<b>'; echo KEY=new-secret > .env"
    change(user, script, "write ./", "write .env")
    (first,) = os.listdir(user.daemon.state / "undo" / str(user.uid))
    change(user, "echo 2 > later")
    user.bare("echo mine >> edited; rm gone; echo KEY=my-secret > .env.local")

    result = diff(user, run=first)
    assert result.returncode == 1
    assert [line for line in result.stdout.splitlines() if line.startswith("#")] == [
        "# .env: changed, but not shown: it is a hidden file",
        "# .env.local: new, but not shown: it is a hidden file",
        "# big: changed, but not shown: its old content was not kept",
        "# edited: changed since the run; this shows it as it is NOW",
        "# gone: changed, but not shown: it has changed since, and what the run left is gone",
        "# later: changed since the run; this shows it as the run left it",
    ]
    assert result.stdout.endswith("-0\n+1\n")
    assert "secret" not in result.stdout

    page = root.enforcer("journal", "report", first, "-o", "page.html")
    assert page.returncode == 0, page.stderr
    page = (root.project / "page.html").read_text()
    assert '<code>&lt;b&gt;</code></td><td class="half">+1 -0<' in page
    assert "<b>7</b> changed" in page
    assert "secret" not in page
