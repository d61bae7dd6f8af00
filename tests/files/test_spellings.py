"""One use is one save, however a tool spells it."""

from pathlib import Path

import pytest

from tests.files.support import PYTHON, names, snapshot

# Each puts the line $text in $f. $source is a file in scratch that holds it already.
CREATING = {
    "redirect": "echo $text > $f",
    "append": "echo $text >> $f",
    "tee": "tee $f < $source",
    "dd": "dd if=$source of=$f conv=fsync",
    "stdout": "(echo -n; echo $text > /dev/stdout) > $f",
    "temp-mv": "echo $text > $f.tmp && mv $f.tmp $f",
    "mktemp-mv": "t=$(mktemp -p $(dirname $f)) && echo $text > $t && mv $t $f",
    "mv": "mv $source $f",
    "rm-create": "rm -f $f && echo $text > $f",
    "cp": "cp $source $f",
    "cp-p": "cp -p $source $f",
    "install": "install -m 644 $source $f",
    "rsync": "rsync -I $source $f",
    "sort": "sort -o $f $source",
    "tar": "cd $(dirname $f); tar cC $(dirname $source) f | tar x",
    "vim": "vim -u NONE -i NONE -N -es -c 'set wb bsk= bkc=no' -c \"normal S$text\" -c wq $f",
    "vim-copy": "vim -u NONE -i NONE -N -es -c 'set wb bsk= bkc=yes' -c \"normal S$text\" -c wq $f",
    "busybox": 'busybox sh -c "echo $text > $f"',
    "busybox-cp": "busybox cp $source $f",
    "node": "node -e 'fs.promises.writeFile(...process.argv.slice(1))' $f $text$'\\n'",
    **{
        how: f"{PYTHON} -IS agent_saves.py {how} $f $text"
        for how in (
            *("claude", "codex", "gemini", "server_filesystem", "replace", "nameless"),
            *("link_then_unlink", "copy2", "move", "archive"),
        )
    },
}
EDITING = {
    "sed": "sed -i s/.*/$text/ $f",
    "perl": "perl -pi -e s/.+/$text/ $f; grep $text $f",
    "patch": "diff $f $source | patch -r - $f",
}


def script_for(tools, base, texts=("first", "second")):
    lines = []
    for text in texts:
        for tool, command in tools.items():
            lines += [
                f"f={base}/{tool}/f text={text} source=$(mktemp -dp /var/tmp)/f",
                f"echo $text > $source; ({command}) >&2 && echo {text} {tool}",
            ]
    return "\n".join(lines)


@pytest.mark.parametrize("exists", [True, False], ids=["existing", "new"])
@pytest.mark.parametrize("where", ["project", "outside"])
@pytest.mark.sampled
def test_the_first_save_lands_and_the_second_is_refused(user, where, exists):
    base = getattr(user, where) / "saves"
    tools = CREATING | EDITING if exists else CREATING
    user.write("agent_saves.py", Path(__file__).with_name("agent_saves.py").read_text())
    for tool in tools:
        user.write(base / tool / "neighbour", "untouched")
        if exists:
            user.write(base / tool / "f", "old\n")
    before = snapshot(base)

    result = user.run(script_for(tools, base), *(f"write {base}/{tool}/f" for tool in tools))

    assert set(result.stdout.splitlines()) == {f"first {tool}" for tool in tools}
    assert names(base) == sorted({*before, *(f"{tool}/f" for tool in tools)})
    for tool in tools:
        saved = (base / tool / "f").read_bytes()
        assert b"first\n" in saved if tool in ("append", "archive") else saved == b"first\n", tool
        assert b"second" not in saved
        assert (base / tool / "neighbour").read_text() == "untouched"
    records = user.journal("consumed", "saved")
    for event in ("consumed", "saved"):
        paths = [each["fields"]["path"]["value"] for each in records if each["event"] == event]
        assert sorted(paths) == sorted(f"{base}/{tool}/f" for tool in tools)


def test_no_spelling_saves_without_a_grant(user):
    tools = CREATING | EDITING
    user.write("agent_saves.py", Path(__file__).with_name("agent_saves.py").read_text())
    for tool in tools:
        user.write(f"{tool}/f", "old\n")
    before = snapshot(user.project)
    grants = [f"write {tool}/other" for tool in tools]

    result = user.run(script_for(tools, ".", ["first"]), *grants)

    assert result.stdout == ""
    assert snapshot(user.project) == before
    assert user.journal("consumed") == []
