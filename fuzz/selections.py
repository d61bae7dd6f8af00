"""Selections and selectors. The input is one or two of them, a line each.

Only `Malformed` is raised, and its message is harmless. What parses is canonical and survives its
own spelling. What one selection includes, it covers and is filed under. The last word, as a call's
result for a selector, is refused or stands for one value.
"""

from enforcer.authority import grants
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed, fixed_parts, has_wildcard
from enforcer.authority.kinds.git import split_refs
from enforcer.authority.selections import MAX_LENGTH, Selection, parse, spell
from enforcer.authority.state import State
from fuzz.world import OPERATIONS, ORIGIN, RESULTS, as_text

SEEDS = [
    b"write 'out/*.xlsx' uses=2 ttl=10m\nwrite out/a.xlsx",
    b"write ./\nwrite ~/project/a/*",
    b"connect *.example.org:443\nconnect b\xc3\xbccher.Example.org.:443",
    b"connect [::ffff:127.0.0.1]:80\nconnect localhost:80",
    b"http https://example.org/docs/ method=GET,POST\nhttp https://example.org:443/docs/%41",
    b"git.push git@github.com:org/*.git ref=fix/*,refs/tags/v1\ngit.push org/proj ref=fix/a*",
    b"git.push git@github.com:org/.git\ngithub.read org/..GIT",
    b"github.issue.comment org/proj number=@github.issue.create.number",
    b"git.push org/proj ref=@ci.build(project=web,id=7)[number=max,name=a*].refs",
    b"tool.call notes/* to=*@corp.example *=*\ntool.call notes/send to=@@a.b .ttl=3",
    b"tool.call notes/send \x1b\xbc=@a.b",
    b"a.python-package My_Package*\na.python-package my.package-two",
    b"a.base-url https://api.example/v1\na.name 'a\\*b'",
]
WORDS = [
    *(name.encode() + b" " for name in OPERATIONS if name.startswith("a.")),
    *b"uses= ttl= any @@ \\* \\, ../ ~/ .git refs/heads/ xn-- %2e %2f ssh:// url= path=".split(),
    *(each.encode() for each in "\ufeff\u201c\u00a0\u3002\u212a\u0130\u202e"),
]
_STATE = State(OPERATIONS, ORIGIN)


def check(data: bytes) -> None:
    _as_result(as_text(data.rpartition(b" ")[2]))
    found = [each for line in data.split(b"\n", 1) if (each := _parsed(as_text(line)))]
    if len(found) < 2 or found[0].operation != found[1].operation:
        return
    for field in () if any(s.selectors for s in found) else OPERATIONS[found[0].operation].fields:
        kind = KINDS[field.kind]
        wide, narrow = (each.patterns.get(field.name, "") for each in found)
        if wide and kind.includes(wide, narrow):
            assert kind.key(wide) in kind.keys(kind.key(narrow)), (wide, narrow)
            for value in ("x".join(fixed_parts(narrow)), "".join(fixed_parts(narrow))):
                if field.kind != "arguments" and kind.covers(narrow, value):
                    assert kind.covers(wide, value), (wide, narrow, value)


def _as_result(text: str) -> None:
    for name in RESULTS if text and text.isprintable() else ():
        try:
            value = KINDS[name].returned(text, ORIGIN)
        except Malformed:
            continue
        assert not has_wildcard(KINDS[name].literal(value)), (name, text)
        assert name != "path" or not value.endswith("/"), text
        assert name != "refs" or len(split_refs(value)) == 1, text


def _parsed(text: str) -> Selection | None:
    try:
        selection = parse(text, OPERATIONS, ORIGIN)
    except Malformed as error:
        assert str(error).isprintable(), ascii(error)
        return None
    grants.require_canonical(_STATE, selection)
    spelt = spell(selection, OPERATIONS[selection.operation], ORIGIN)
    if len(spelt) <= MAX_LENGTH and (selection.ttl or 1) >= 1 and (selection.ttl or 1) < 1e9:
        again = parse(spelt, OPERATIONS, ORIGIN)
        assert again._replace(ttl=None) == selection._replace(ttl=None), ascii(spelt)
        assert abs((again.ttl or 0) - (selection.ttl or 0)) < 0.001
    return selection
