import itertools
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.user.lib.accept import diff, hunks
from enforcer.user.lib.guard.content import MAX_BYTES, link_to
from tests.accept.support import file

_TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "c d\n", "@@\n", "\\ x\n", "e"])).map("".join)


def shown(new, old=""):
    return list(diff.unified("/p/f", "f", file(old), file(new)))[3:]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("café 漢字 \\n\n", ["+café 漢字 \\n"]),
        ("bad\r# good\x1b[2K\x9b\n", [r"+bad«\r»# good«\x1b»[2K«\x9b»"]),
        ("a\u202eb\u200b\u2028\u00a0\n", [r"+a«\u202e»b«\u200b»«\u2028»«\xa0»"]),
        ("\u3164a\ufe0f\U000e0100\u0301\n", [r"+«\u3164»a«\ufe0f»«\U000e0100»«\u0301»"]),
        (b"\xff\xc3(\n", ["+«byte ff»«byte c3»("]),
        ("↪«\\r»\n", [r"+«\u21aa»«\xab»\r«\xbb»"]),
        ("++ b/other\n@@ -1 +1 @@\n", [r"+«\x2b»+ b/other", "+@@ -1 +1 @@"]),
        ("\ta \\ \n", ["+⇥ a \\«\\x20»"]),
        ("a" + " " * 5000 + "b\n", ["+a«5,000 blanks»b"]),
        ("\n" * 4000 + " \r\n" * 1003 + "b\n", ["+", "+", "+", "+«5,000 more blank lines»", "+b"]),
        ("a", ["+a", "\\ No newline at end of file"]),
    ],
    ids=range(11),
)
def test_what_could_hide_or_forge_is_spelled_out(text, rows):
    assert shown(text) == rows


def test_modes_links_and_binary_content_are_told(tmp_path):
    def told(old, new):
        return "\n".join(diff.unified(f"{tmp_path}/f", "f", old, new))

    assert "becomes a file (mode 757, executable, writable by anyone)" in told(
        file("x"), file("x", 0o757)
    )
    (tmp_path / "harmless").symlink_to("/etc")
    assert "new link\nit leads to /etc/passwd\n" in told(None, link_to("harmless/passwd"))
    assert "becomes a link\nit leads to" in told(file("absent"), link_to("absent"))
    assert told(None, file(b"\0\nrm -rf\n")).endswith("+«\\x00»\n+rm -rf")
    assert told(None, file("")) == "new file (mode 644)\nit is empty"


@pytest.mark.parametrize("steps", [100, 1])
def test_patch_makes_the_new_text_of_the_old_however_soon_matching_stops(
    steps, tmp_path, monkeypatch
):
    monkeypatch.setattr(hunks, "_STEPS_PER_LINE", steps)

    @given(_TEXTS, _TEXTS)
    def check(old, new):
        if old != new:
            (tmp_path / "f").write_text(old)
            patch = "".join(row + "\n" for row in diff.unified("/f", "f", file(old), file(new)))
            subprocess.run(["git", "apply", "-p0"], input=patch.encode(), cwd=tmp_path, check=True)
            assert (tmp_path / "f").read_text() == new

    check()


@pytest.mark.slow
def test_the_worst_sizes_and_shapes_still_end():
    assert shown(b"\n" * (MAX_BYTES - 1) + b"x")[-2] == "+x"
    endless = diff.unified("/f", "f", None, file(b"x" * MAX_BYTES))
    assert max(map(len, itertools.islice(endless, 100))) <= 1000
    old = "".join(f"{n % 101}\n" for n in range(20_000))
    new = "".join(f"{n % 101}\n{n}.\n" for n in range(20_000))
    assert "+19999." in shown(new, old)
