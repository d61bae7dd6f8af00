"""The recogniser, from the terminal's bytes to selections, on a made-up clock."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.user.lib.terminal.keys import KeyDecoder
from enforcer.user.lib.terminal.paste_markers import PasteMarkerFilter
from enforcer.user.lib.terminal.typed_selections import (
    EDITED,
    MAX_LINE,
    PASTED,
    InputLine,
    TypedSelection,
)

START, END = b"\x1b[200~", b"\x1b[201~"
LEFT = "\x1b[D"
SELECTION = b"[[write evil]]"


class Keyboard:
    def __init__(self):
        self.decoder, self.line, self.now, self.found = KeyDecoder(), InputLine(), 100.0, []

    def arrive(self, chunks, gap=0.0):
        for chunk in chunks:
            self.decoder.feed(chunk, self.now)
            self._settle()
            self.now += gap
        self.now += 0.08
        self._settle()
        return self

    def type(self, *parts):
        """A string is typed key by key. A list holds whole keys."""
        for key in (key for part in parts for key in part):
            self.arrive([key.encode()])
        return self

    def pause(self, seconds):
        self.now += seconds
        return self

    def _settle(self):
        for key in self.decoder.settled(self.now):
            self.found += self.line.press(key)

    @property
    def granted(self):
        return [found.selection for found in self.found if not found.rejection]

    @property
    def voided(self):
        return [found.rejection for found in self.found if found.rejection]


def bytewise(data):
    return [data[i : i + 1] for i in range(len(data))]


@st.composite
def splits(draw, contents):
    data = draw(contents)
    cuts = sorted(draw(st.sets(st.integers(1, len(data) - 1))))
    return [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def mixtures(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map(b"".join)


def test_a_selection_is_found_with_its_span():
    keyboard = Keyboard().type("fix it and [[github.issue.create org/proj]]")
    assert keyboard.found == []
    assert keyboard.type("\r\r").found == [TypedSelection("github.issue.create org/proj", 12, 43)]


@pytest.mark.parametrize(
    ("keys", "selections"),
    [
        ("[[write a]] and [[read b]]", ["write a", "read b"]),
        ("[[ write a ]]", ["write a"]),
        ("[[write]]", ["write"]),
        ("[[wirte a]]", ["wirte a"]),
        ("[[write résumé/日本.txt]]", ["write résumé/日本.txt"]),
        ("[[write a[0-9]]]", ["write a[0-9]"]),
        ("[[connect [::1]:80]]", ["connect [::1]:80"]),
        ("[[[write a]]", ["write a"]),
        ("[[write b [[write a]]", ["write a"]),
        ("[[write bé\x7f\x08a]]", ["write a"]),
        ("[[write b]]\x7f\x7f\x7fa]]", ["write a"]),
        ("\x7f\x7f[[write a]]", ["write a"]),
        ("x\x17[[write a]]", ["write a"]),
        ("[[write a]] see fi\t now", ["write a"]),
        ("[[w\x01" + "\x7f" * 3 + "[[write a]]", ["write a"]),
        ("[[write b]]\x03[[write a]]", ["write a"]),
        ("[[write a]]\x7f", []),
        ("[[ -f x ]] && [[ a == b ]] && [[ $x ]] && [[ a.b -nt c ]] && [[ read = x ]]", []),
        ("[[tool.mypy.overrides]] [[nodiscard]] x[[i + 1]] [[1, 2]] [[:alpha:]] [[]]", []),
    ],
)
def test_lines(keys, selections):
    keyboard = Keyboard().type(keys, "\r")
    assert (keyboard.granted, keyboard.voided) == (selections, [])


@pytest.mark.parametrize(
    "edit",
    [LEFT, "\x1bOA", "\x1b[3~", "\x17", "\x15", "\x1bb", "\x1b\x7f", "\x1b[<0;5;5M", "\x1b[M ab",
     "\x1b[119;5u", "\x1b[27;5;119~", "\x1b[27u", "\x1b[57376u", "\x1b[[A", "\x1b[9999999u"],
)  # fmt: skip
@pytest.mark.parametrize("at", [1, 9, 11])
def test_editing_after_the_first_bracket_voids(edit, at):
    text = "[[write a]]"
    keyboard = Keyboard().type(text[:at], [edit], text[at:], "\r")
    assert (keyboard.granted, keyboard.voided) == ([], [EDITED])
    assert keyboard.type([edit], text, "\r").granted == ["write a"]


@pytest.mark.parametrize(
    "keys",
    [
        "[[write ou\t]]",
        "[[write a]] b\t\x7f",
        "[[write e\u0301\x7f]]",
        "[[write a\x1f]]",
        [*"[[]]", LEFT, LEFT, *"write a"],
        [*"[[write a", "\x1b[50;2u", *"]]"],
    ],
)
def test_what_keys_alone_cannot_settle_is_void(keys):
    keyboard = Keyboard().type(keys, "\r")
    assert (keyboard.granted, keyboard.voided) == ([], [EDITED])


@pytest.mark.parametrize("key", ["\x1b", "\x1b]", "\x1bP", "\x1b["])
def test_a_key_that_looks_like_the_start_of_a_sequence_does_not_deafen(key):
    assert Keyboard().type([key]).pause(1).type("[[write a]]\r").granted == ["write a"]
    assert Keyboard().type("[[write a", [key]).pause(1).type("]]\r").granted == []


def kitty(character):
    code = ord(character.lower())
    if character.isupper():
        return ["\x1b[57441;2u", f"\x1b[{code}:{ord(character)};2u", f"\x1b[{code};2:3u"]
    return [f"\x1b[{code};129u", f"\x1b[{code};129:3u"]


ENCODINGS = [
    lambda character: [character],
    kitty,
    lambda character: [f"\x1b[{ord(character)}u"],
    lambda character: [f"\x1b[0;;{ord(character)}u"],
    lambda character: [f"\x1b[27;{1 + character.isupper()};{ord(character)}~"],
]
UNASKED = ["\x1b[I", "\x1b[12;40R", "\x1b[?62;4c", "\x1b[?1u", "\x1b[?2026;2$y", "\x1b[<35;1;1M"]


@pytest.mark.slow
@given(st.text("abXYé日/.*1\x7f", max_size=12), st.data())
def test_every_encoding_and_split_gives_what_an_editor_would_hold(name, data):
    expected = "[[write " + "f" * 13
    keyboard = Keyboard()
    for character in f"{expected}{name}]]\r":
        keys = data.draw(st.sampled_from(ENCODINGS))(character)
        for key in keys + data.draw(st.lists(st.sampled_from(UNASKED), max_size=1)):
            keyboard.arrive(bytewise(key.encode()), gap=0.001)
    for character in name:
        expected = expected[:-1] if character == "\x7f" else expected + character
    assert keyboard.granted == [expected[2:]]


def test_the_keypad_and_caps_lock():
    keys = [*"[[write ", "\x1bOq", "\x1b[57401u", "\x1b[97;65u", "\x1b[98;2u", *"]]", "\x1bOM"]
    assert Keyboard().type(keys).granted == ["write 12AB"]


@pytest.mark.parametrize("newline", ["\x1b[13;2u", "\x1b[27;2;13~", "\x1b\r"])
def test_a_new_line_within_the_message_is_not_enter(newline):
    keyboard = Keyboard().type("[[write a]]", [newline], "more")
    assert keyboard.found == []
    assert keyboard.type("\r").granted == ["write a"]


HOSTILE = (SELECTION, b"\r", b"[[", b"write evil", b"]]", b"\x7f", b"\x1b[13u", b"\x1b", START)


@given(splits(mixtures(*HOSTILE).map(lambda text: START + text + SELECTION + END)))
def test_a_bracketed_paste_never_counts_however_slow(chunks):
    keyboard = Keyboard().arrive(chunks, gap=0.2).type("\r")
    assert keyboard.granted == []
    assert keyboard.type("[[write a]]\r").granted == ["write a"]


@given(
    splits(mixtures(*HOSTILE, END, b"\x07", b"\x1b\\").map(lambda text: text + SELECTION + b"\r")),
    st.sampled_from([(b"", b""), (START, END), (b"\x1b]l", b"\x1b\\")]),
    st.sampled_from([0, 0.0001, 0.002]),
)
def test_a_burst_never_counts_whatever_framing_it_forges(chunks, frame, gap):
    assert Keyboard().arrive([frame[0], *chunks, frame[1]], gap).type("\r").granted == []


@pytest.mark.parametrize(
    "frame",
    [b"\x1b]l%s\x1b\\", b"\x1b]52;c;%s\x07", b"\x1bP1$r%s\x1b\\", b"\x1b_G%s\x1b\\",
     b"\x1b^%s\x1b\\", b"\x1bX%s\x1b\\", b"\x9dl%s\x9c", b"\xc2\x90%s\xc2\x9c",
     b"\x9b200~%s\x9b201~"],
)  # fmt: skip
def test_a_reply_never_counts_however_slow(frame):
    keyboard = Keyboard().arrive(bytewise(frame % (SELECTION + b"\r")), gap=0.2).type("\r")
    assert keyboard.granted == []
    assert keyboard.type("[[write a]]\r").granted == ["write a"]


def test_mouse_positions_cannot_spell_a_selection():
    reports = [b"\x1b[M" + (SELECTION + b" ")[i : i + 3] for i in range(0, 15, 3)]
    assert Keyboard().arrive(reports, gap=0.2).type("\r").found == []


def test_padding_does_not_slow_a_paste_down_to_typing():
    chunks = [b"\x1b[I" * 500 + key for key in bytewise(SELECTION)]
    assert Keyboard().arrive(chunks, gap=0.2).type("\r").granted == []


@pytest.mark.parametrize("paste", [[START + b"x" + END + b"]]"], bytewise(b"x]]\r and so on")])
def test_a_paste_cannot_finish_a_typed_start(paste):
    keyboard = Keyboard().type("[[write ").arrive(paste, gap=0.001).type("\r")
    assert (keyboard.granted, keyboard.voided) == ([], [PASTED])


def test_a_paste_beside_a_selection_neither_voids_nor_submits_it():
    keyboard = Keyboard().type("[[write a]] ").arrive([START + b"log\rlines\r" + END])
    assert keyboard.found == []
    assert keyboard.type("\r").granted == ["write a"]


def test_an_endless_line_keeps_its_end():
    keyboard = Keyboard().arrive([b"[[a " * MAX_LINE]).type("[[write a]]\r")
    assert keyboard.found == [TypedSelection("write a", 4 * MAX_LINE + 1, 4 * MAX_LINE + 11)]


@given(st.lists(st.binary(max_size=8) | st.sampled_from([*HOSTILE, b"\x1b[", b";", b"9u"])))
def test_typing_works_after_any_noise(chunks):
    keyboard = Keyboard().arrive(chunks, gap=0.05).pause(6).type("\x03").pause(6)
    keyboard.found.clear()
    assert keyboard.type("[[write a]]\r").granted == ["write a"]


@given(splits(st.just(b"a" + START + b"b\x1b[2~\x1b[20~" + END + b"\x1b")), st.booleans())
def test_markers_reach_only_a_program_that_wants_them(chunks, wanted):
    markers = PasteMarkerFilter()
    passed = b"".join(markers.feed(chunk, 0, wanted=wanted) for chunk in chunks)
    expected = b"".join(chunks) if wanted else b"ab\x1b[2~\x1b[20~\x1b"
    assert passed + markers.overdue(0.05) == expected
