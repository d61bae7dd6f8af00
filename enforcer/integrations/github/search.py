"""Finds the repositories that a search is limited to.

GitHub has two search engines, and publishes the grammar of neither. The older one takes each
`repo:`, `org:`, `user:` or `@NAME` as a further place to look. The "advanced" one has parentheses,
and its AND binds tighter than OR. A query must stay in its repositories under both readings.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from enforcer.integrations.common.reader import unreadable
from enforcer.protocol.http import Unreadable

MAX_LENGTH = 2048
MAX_REPOSITORIES = 16
MAX_DEPTH = 32
_PHRASE = r'"(?:[^"\\]|\\.)*"'
_END = r"(?=[ )]|$)"
# A phrase starts a term, or is one of a qualifier's values. A word may hold a call, as in `f()`.
_TOKEN = re.compile(
    rf' +|(?P<open>-?\()|(?P<close>\))(?=[ ()]|$)|(?P<term>(?:-?|[^ ()"]*[:,]){_PHRASE}'
    rf'(?:,(?:{_PHRASE}|[^ ()",]+))*|[^ ()"]+(?:\([^ ()"]*\)[^ ()"]*)*){_END}'
)
_REPOSITORY = re.compile(r'repo:("?)([\w.-]+)/([\w.-]+)\1', re.A | re.I)
_PLACE = re.compile(r"(?<![a-z])(?:repo|repository|org|user|owner|enterprise):", re.I)
_OR, _NOT = ("or", "|", "||"), ("not", "-", "!")
_SIGNIFICANT = re.compile(r"[:()@]|\b(?:or|not)\b", re.I)
_PLAIN = re.compile(r'-?(?:[a-z-]+:)?(?:[\w#@./,<>=*\[\]-]+|"[\w@./ -]+")', re.A)
_REMEDY = "add repo:OWNER/NAME outside any parentheses"


class Search(NamedTuple):
    repositories: list[tuple[str, str]]  # owner and name
    is_plain: bool  # it has no syntax that the engines could read differently


class _Group(NamedTuple):
    items: "list[str | _Group]"


def parse(query: object, *, advanced: bool) -> Search:
    """`advanced`: the request asks for that engine. Raises Unreadable."""
    if not isinstance(query, str) or len(query) > MAX_LENGTH:
        raise _too_wide(f"is not a text of up to {MAX_LENGTH} characters", "send one that is")
    # The joiner is part of many emoji.
    if not query.replace("\u200d", "").isprintable():
        raise _too_wide("holds a control character or an unusual space", "leave that out")
    found = _limits(query, advanced)
    if _limits(unicodedata.normalize("NFKC", query), advanced).repositories != found.repositories:
        raise _too_wide("holds look-alikes of its own syntax", "write that in ASCII")
    return found


def _limits(query: str, advanced: bool) -> Search:
    top = _Group([])
    nesting, terms = [top], []
    for kind, text in _tokens(query):
        if kind == "open":
            nesting[-1].items.extend([*text[:-1], group := _Group([])])
            if len(nesting) > MAX_DEPTH:
                raise _too_wide(f"is nested more than {MAX_DEPTH} deep", "use fewer parentheses")
            nesting.append(group)
        elif kind == "term":
            nesting[-1].items.append(text)
            terms.append(text)
        elif nesting.pop() is top:
            break
    if len(nesting) != 1:
        raise _too_wide("has a parenthesis with no partner", "put it in double quotes")
    if any(_is(item, _OR) for item in top.items):
        raise _too_wide("has an OR outside parentheses", "write ( a OR b ), or quote the word")
    named = [
        repository
        for before, item in zip(["", *top.items], top.items, strict=False)
        if not _is(before, _NOT)
        for repository in _repositories_in(item, advanced)
    ]
    for term in terms:
        _check_term(term, named, advanced)
    if not 0 < len(set(named)) <= MAX_REPOSITORIES:
        raise _too_wide(f"does not name 1 to {MAX_REPOSITORIES} repositories", _REMEDY)
    is_plain = all(_PLAIN.fullmatch(term) and not _is(term, _OR + _NOT) for term in terms)
    return Search(list(dict.fromkeys(named)), is_plain)


def _tokens(query: str) -> Iterator[tuple[str, str]]:
    position = 0
    while position < len(query):
        if not (token := _TOKEN.match(query, position)):
            remedy = "set it apart with spaces, or put the whole term in double quotes"
            raise _too_wide("has a quote or a parenthesis in the middle of a term", remedy)
        if token.lastgroup:
            yield token.lastgroup, token[0]
        position = token.end()


def _repositories_in(item: str | _Group, advanced: bool) -> list[tuple[str, str]]:
    """Those of `repo:A`, or of `(repo:A OR repo:B)`, which the older engine takes for text."""
    if isinstance(item, str):
        named = _REPOSITORY.fullmatch(item)
        return [(named[2], named[3])] if named else []
    choices = [_repositories_in(each, advanced=False) for each in item.items[::2]]
    is_choice = len(item.items) % 2 and all(each == "OR" for each in item.items[1::2])
    return [each[0] for each in choices] if advanced and is_choice and all(choices) else []


def _check_term(term: str, named: list[tuple[str, str]], advanced: bool) -> None:
    for phrase in re.findall(_PHRASE, term):
        # An engine that knows no escapes would take a part of this for syntax.
        if '\\"' in phrase and (phrase.count('"') % 2 or _SIGNIFICANT.search(phrase)):
            raise _too_wide("has an escaped quote next to syntax", "leave the inner quotes out")
    if (repository := _REPOSITORY.fullmatch(term)) and (repository[2], repository[3]) in named:
        return
    bare = re.sub(_PHRASE, '""', term)
    if _PLACE.search(bare) or (bare.startswith("@") and not advanced):
        remedy = f"{_REMEDY}, and name no other place; to search for a word, put it in quotes"
        raise _too_wide("has org:, user:, @NAME, or a nested or negated repo:", remedy)


def _is(item: str | _Group, operators: tuple[str, ...]) -> bool:
    return isinstance(item, str) and item.lower() in operators


def _too_wide(problem: str, remedy: str) -> Unreadable:
    return unreadable(f"the search may reach beyond its repository, since it {problem}", remedy)
