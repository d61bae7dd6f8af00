import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.user.lib.terminal.output_filter import OutputFilter

ON = b"\x1b[?2004h"


def filtered(data, *, attended=True):
    """The filter and its output, which must not depend on how the input is split."""
    whole, split = OutputFilter(), OutputFilter()
    for output in (whole, split):
        output.keep_paste_on = output.allow_queries = attended
    result = whole.feed(data)
    assert b"".join(split.feed(bytes([byte])) for byte in data) == result
    assert (split.modes, split.may_reply) == (whole.modes, whole.may_reply)
    return whole, result


@pytest.mark.parametrize("attended", [True, False])
def test_ordinary_output_is_unchanged_and_draws_no_reply(attended):
    data = (
        "Û?2004l 日本 \x1b[1;38:2::1:2:3mred\x1b[m\r\n\x1b[2J\x1b[5;5H\x1b7\x1b(0q\x1b(B\x1b8"
        "\x1b[?25l\x1b]0;t\x07\x1b]8;;file:///a\x1b\\link\x1b[2 q\x1bPq#0~\x1b\\\x1b[>1u\x07"
    ).encode() + b"\xe9t\xff"
    output, result = filtered(data, attended=attended)
    assert result == data
    assert not output.may_reply


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"\x1b[?2004l", b""),
        (b"\x1b[?1;02004;25l", b"\x1b[?1;25l"),
        (b"\x1b[?20\n04\x00l", b"\n\x00"),
        (b"\x1b\x7f[?2004l", b"\x7f"),
        (b"\x1b[?2004r", b""),
        (b"\x1b[?67540l", b""),
        (b"\x1b[?2004:1l", b""),
        (b"\x1b[?2004\xc3\xa9l", b"\xc3\xa9l"),
        (b"\x1b\x1b[?2004l[?2004l", b"[?2004l"),
        (b"\x9b?2004l\xc2\x9b?2004l", "\ufffd?2004l".encode() * 2),
        (b"\x1b[?" + b"0" * 255 + b"2004l", b"2004l"),
        (b"\x1bc", b"\x1bc" + ON),
        (b"\x1b[!p", b"\x1b[!p" + ON),
        (b'\x1b[61"p', b'\x1b[61"p' + ON),
        (b"\x1b[?2l\x1b[?38h\x1b[5i\x1b%@\x05", b""),
        (b"\x1bPtmux;\x1b\x1b[?2004l\x1b\\", b"\x1bPtmux;\x1b\x1b\\\x1b\\"),
    ],
)
def test_bracketed_paste_stays_on(data, expected):
    assert filtered(data)[1] == expected


PIECES = [b"\x1b", b"[", b"?", b"2004", b"l", b"h", b";", b"\x1b[?", b"\x1b[?2004l", b"\x1b[6n"]
PIECES += [
    b"\x05",
    b"\x18",
    b"\n",
    b"\xc2",
    b"\x9b",
    b"\x1bP",
    b"\x1b]",
    b"\x07",
    b"c",
    b"\\",
    b"m",
]
NOISE = st.lists(st.sampled_from(PIECES), max_size=20).map(b"".join)


@given(NOISE)
def test_no_mixture_turns_it_off_or_leaves_a_sequence_open(data):
    text = filtered(data)[1].decode(errors="replace")
    text = re.sub(r"[\x00-\x17]", "", text)
    assert not re.search(r"\x1b\[[0-?]*2004[0-?]*l|\x9b|\x1bc(?!\x1b\[\?2004h)", text)
    assert not re.search(r"\x1b\[[ -?]*\Z", text)


def test_the_programs_own_wish_is_followed():
    for data, wanted in [
        (ON, True),
        (ON + b"\x1b[?1;2004l", False),
        (ON + b"\x1bc", False),
        (ON + b"\x1b[?2004s\x1b[?2004l\x1b[?2004r", True),
    ]:
        assert filtered(data)[0].wants_paste_markers == wanted


@pytest.mark.parametrize(
    "query",
    [b"\x1b[6n", b"\x1b[c", b"\x1b[21t", b"\x1b[?u", b"\x1b[>q", b"\x1b[?1$p", b"\x1bZ",
     b"\x1b[?1003h", b"\x1b]52;c;?\x07", b"\x1b]11;?\x07", b"\x1bP$qm\x07", b"\x1b_Ga=q\x07"],
)  # fmt: skip
def test_a_query_is_passed_on_only_while_we_read_the_replies(query):
    output, result = filtered(b"a" + query + b"b")
    assert (result, output.may_reply) == (b"a" + query + b"b", True)
    assert filtered(b"a" + query + b"b", attended=False)[1] == b"ab"


def test_setting_a_colour_is_told_from_asking_for_it():
    assert filtered(b"\x1b]10;#000\x07")[0].recoloured
    assert filtered(b"\x1b]10;?;#fff\x07")[0].recoloured
    assert not filtered(b"\x1b]11;?\x07\x1b]10;?\x1b\\")[0].recoloured


def test_only_what_was_left_on_is_undone():
    assert filtered(b"plain")[0].reset_sequence() == ""
    reset_sequence = filtered(b"\x1b[?1049;1003;1004h\x1b[?1004;25l\x1b[>1u\x1b]0;x")[
        0
    ].reset_sequence()
    assert (
        reset_sequence == "\x1b\\\x1b[<99u\x1b[>4m\x1b[?1003l\x1b[?1049l\x1b[?25h\x1b[m\x1b(B\x0f"
    )
