"""Finds the values in a sentence, each with a type: the 13 of "June 13" is no issue and no file.

A word has a type by its shape (`out/`, `https://...`, `#13`) or by its neighbour ("branch main").
In doubt it has none: a missed span costs the user one `--grant`, and a false one is authority.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed, Origin
from enforcer.authority.operations import Field, Operation

_WORD = re.compile(
    r"""(?<![^\s(\[:])(?:"([^"\n]+)"|`([^`\n]+)`|\u201c([^\u201d\n]+)\u201d"""
    r"""|['\u2018]([^\n]+?)['\u2019])(?!\w)|\S+"""
)
_EMPHASIS = re.compile(r"\*+([^*]+)\*+")
_FILE = re.compile(r".*[\w*]\.[A-Za-z][A-Za-z0-9]{0,7}|\.\w[\w.-]*|[A-Z]\w+file|README|LICENSE")
_NOT_A_NAME = re.compile(r"(?i)and/or|either/or|read/write|i/o|n/a|ci/cd|e\.g|i\.e|[\d/.]+")
_ADDRESS = re.compile(r"(?i)[a-z][a-z+]*://.*|www\..*|[^/]+@.*")
_URL = re.compile(r"(?i)https?://.+")
_FORGE = re.compile(r"(?i)(?:www\.)?(?:github\.com|gitlab\.com|bitbucket\.org|codeberg\.org)/.+")
_HOSTED = re.compile(r"(?i)(?:[a-z0-9-]+\.)+[a-z]{2,}(?::[0-9]+)?/[\w.-]+/[\w.-]+")
_ITEM = re.compile(r"(.*)(?:#|/(issue|pull)s?/)([0-9]+)/?")
# `main.py:42` is a line of a file, though .py is a country too.
_SOURCE_LINE = re.compile(r".*\.(?:py|rs|sh|md|pl|cc|go|[jt]sx?|[ch]|[ch]pp|java|rb|txt):[0-9]+")
_VERSION = re.compile(r"(?:v[0-9]|[0-9]+\.[0-9])[\w.+-]*")
_COUNTS = ["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_MONTH = re.compile(
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?"
)

_TREES = {"directory", "dir", "folder", "tree"}
_REPOSITORIES = {"repository", "repo", "remote"}
_BRANCHES = {"branch", "ref", "base", "head"}
_PULLS = {"pr", "pull", "request"}
# A word after one of these has that type and no other.
_NOUNS = {"file", "tag", "port", "issue", "package", *_TREES, *_REPOSITORIES, *_BRANCHES, *_PULLS}
_FILLERS = {"called", "named", "number"}
_BEFORE_A_PLACE = {"", "in", "into", "to", "on", "from", "of", "at", "for", "against", "and", "or"}
_BEFORE_A_PLACE |= {"clone", "fetch", "read", "review", "check"}
_FUNCTION_WORDS = re.compile(
    r"a|an|the|this|that|these|those|my|our|your|its?|their|same|new|each|every|any|all|one|and|or"
    r"|then|to|in|into|on|of|for|from|with|at|by|as|is|are|which|when|if|about|under|current"
    r"|whole|entire|other|working|system|name|protection|"
)


class Word(NamedTuple):
    text: str
    start: int
    end: int
    is_quoted: bool
    ends_clause: bool


class Span(NamedTuple):
    pattern: str
    start: int
    end: int
    is_marked: bool = True  # False if only its quotes say that it is a value


class _WordInContext(NamedTuple):
    """A word among its neighbours."""

    word: Word
    before: str
    after: str
    follows_article: bool

    def is_called(self, nouns: set[str]) -> bool:
        """As in "branch main" and "the main branch"."""
        text = self.word.text.lower()
        if not self.word.is_quoted and (text in _FILLERS or _FUNCTION_WORDS.fullmatch(text)):
            return False
        is_name = self.word.is_quoted or self.follows_article or not text.isalnum()
        return self.before in nouns or (is_name and self.after in nouns)


class TaskText:
    def __init__(self, text: str, origin: Origin) -> None:
        self.text = text
        self._origin = origin
        self._in_context = list(_in_context(list(_words(text))))

    def spans(self, operation: Operation, field: Field) -> list[Span]:
        """Every value in the text that could fill this field."""
        found = []
        for reading in self._in_context:
            word = reading.word
            if not word.text.isprintable():
                continue
            written = list(self._values(reading, operation, field))
            if word.text.startswith(f"{field.name}="):
                written = [word.text.partition("=")[2]]
            is_marked = bool(written)
            if not written and word.is_quoted and field.kind not in _SHAPED:
                written = [word.text]
            for value in written:
                with suppress(Malformed):
                    pattern = KINDS[field.kind].pattern(value, self._origin)
                    found.append(Span(pattern, word.start, word.end, is_marked))
        return found

    def count(self, operation: Operation, uses: int | None) -> Span | None:
        """Where the text asks for this many uses, of this operation and not of something else."""
        if uses is None:
            phrase = r"uses=any|any number of times|as often as"
        else:
            number = "|".join([str(uses), *_COUNTS[uses - 2 : uses - 1]])
            things = "|".join(
                sorted({"time", *_nouns(operation), *_THINGS.get(operation.name, ())})
            )
            phrase = rf"uses={uses}|(?:{number}) (?:\w+ )?(?:{things})e?s" + "|twice" * (uses == 2)
        for match in re.finditer(rf"(?i)(?<![^\s(])(?:{phrase})\b", self.text):
            before = "".join(self.text[: match.start()].lower().split()[-1:])
            if not match[0][0].isdigit() or not (before in _NOUNS or _MONTH.fullmatch(before)):
                return Span(match[0], *match.span())
        return None

    def mention(self, name: str) -> Span | None:
        words = (reading.word for reading in self._in_context)
        return next((Span(name, w.start, w.end) for w in words if w.text.lower() == name), None)

    def _values(self, reading: _WordInContext, operation: Operation, field: Field) -> Iterator[str]:
        text, kind = reading.word.text, field.kind
        if kind == "path":
            yield from self._paths(reading)
        elif kind in ("repository", "remote"):
            yield from self._repositories(reading)
        elif kind in ("url", "base-url"):
            if _URL.fullmatch(text) or text.lower().startswith("www."):
                yield re.split("[?#]", text if "://" in text else f"https://{text}")[0]
        elif kind == "endpoint":
            if text.endswith(".sock") or reading.is_called({"socket"}):
                yield text
            elif ":" in text and not _SOURCE_LINE.fullmatch(text):
                yield re.sub(r"^\w+://(?:[^@/]*@)?([^/]*).*", r"\1", text)
        elif kind == "port":
            if local := re.fullmatch(r"(?:http://)?(?:localhost|127\.0\.0\.1):([0-9]+)/?", text):
                yield local[1]
            elif reading.before == "port":
                yield text
        elif kind == "number":
            yield from _numbers(reading, _nouns(operation) | {field.name})
        elif kind == "methods":
            # In capitals, or "the blog post" would allow one.
            if text in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
                yield text
        elif kind == "refs" or field.name in _BRANCHES:
            yield from _refs(reading)
        elif field.name == "tag" and reading.before == "release":
            if _VERSION.fullmatch(text):
                yield text
        elif reading.is_called({field.name.lower()}):
            yield text

    def _paths(self, reading: _WordInContext) -> Iterator[str]:
        text = reading.word.text
        if text.lower() in ("this", "current") and reading.after in {"project", *_TREES}:
            yield "./"
        elif _ADDRESS.fullmatch(text) or _FORGE.fullmatch(text) or _ITEM.fullmatch(text):
            return
        elif self._looks_like_path(text):
            if not reading.is_called(_BRANCHES | _REPOSITORIES | {"tag"}) or text.endswith("/"):
                is_tree = os.path.isdir(self._absolute(text))
                is_tree |= reading.is_called(_TREES) and not _FILE.fullmatch(text)
                yield text.removesuffix("/") + "/" if is_tree else text
        elif reading.is_called(_TREES):
            yield text + "/"
        elif reading.is_called({"file"}) or (
            reading.word.is_quoted and os.path.isfile(self._absolute(text))
        ):
            yield text

    def _repositories(self, reading: _WordInContext) -> Iterator[str]:
        item = _ITEM.fullmatch(reading.word.text)
        text = item[1] if item else reading.word.text
        if item or _ADDRESS.fullmatch(text) or _FORGE.fullmatch(text):
            yield text
        elif reading.is_called(_NOUNS - _REPOSITORIES) or _NOT_A_NAME.fullmatch(text):
            return
        elif reading.is_called(_REPOSITORIES) or self._looks_like_repository(reading):
            yield text

    def _looks_like_repository(self, reading: _WordInContext) -> bool:
        """Not "a client/server design", and not the branch in "push to origin/main"."""
        word = reading.word
        is_place = word.is_quoted or reading.before in _BEFORE_A_PLACE
        is_tracked = word.text.startswith(("origin/", "upstream/"))
        return is_place and not is_tracked and not self._looks_like_path(word.text)

    def _looks_like_path(self, text: str) -> bool:
        """`a/b` and `host.example/a/b` are repositories, unless they start with a directory."""
        if _NOT_A_NAME.fullmatch(text) and text not in ("./", "../"):
            return False
        first, slash, _ = text.partition("/")
        return bool(
            _FILE.fullmatch(text)
            or text.endswith("/")
            or (text.count("/") > 1 and not _HOSTED.fullmatch(text))
            or (slash and (first in ("", "~") or os.path.isdir(self._absolute(first))))
        )

    def _absolute(self, text: str) -> str:
        path = self._origin.home + text[1:] if text.startswith("~/") else text
        return os.path.join(self._origin.cwd, path)


# Quotes alone make no word one of these.
_SHAPED = {"path", "repository", "remote", "url", "base-url", "endpoint", "port", "number"}
_SHAPED |= {"methods"}
_THINGS = {"write": ("save", "file"), "connect": ("connection",), "http": ("request",)}


def _nouns(operation: Operation) -> set[str]:
    """`github.pr.merge` is about PRs and merges."""
    nouns = set(re.split(r"[._-]", operation.name.lower()))
    return nouns | _PULLS if "pr" in nouns else nouns


def _numbers(reading: _WordInContext, nouns: set[str]) -> Iterator[str]:
    if item := _ITEM.fullmatch(reading.word.text):
        noun = item[2] or reading.before
        if noun in nouns or noun not in _NOUNS - _REPOSITORIES:
            yield item[3]
    elif reading.before in nouns - {"create", "comment"} and reading.word.text.isdigit():
        yield reading.word.text


def _refs(reading: _WordInContext) -> Iterator[str]:
    text = reading.word.text
    is_trunk = text in ("main", "master") and reading.before in ("to", "into", "from", "against")
    if reading.is_called({"tag"}):
        yield f"refs/tags/{text}"
    elif is_trunk or reading.is_called(_BRANCHES) or text.startswith("refs/"):
        yield text


def _words(text: str) -> Iterator[Word]:
    for match in _WORD.finditer(text):
        if match.lastindex:
            yield Word(match[match.lastindex], *match.span(), True, False)
            continue
        opened = match[0].lstrip("(<")
        bare = re.sub(r"['\u2019]s$", "", opened.rstrip(".,;:!?)>"))
        start = match.end() - len(opened)
        emphasis = _EMPHASIS.fullmatch(bare)
        yield Word(
            emphasis[1] if emphasis else bare, start, start + len(bare), False, bare != opened
        )


def _in_context(words: list[Word]) -> Iterator[_WordInContext]:
    def cue(index: int) -> str:
        return "" if words[index].is_quoted else words[index].text.lower()

    for index, word in enumerate(words):
        before = cue(index - 1) if index and not words[index - 1].ends_clause else ""
        follows_article = before in ("the", "my", "our")
        if before in _FILLERS and index > 1 and cue(index - 2) in _NOUNS:
            before = cue(index - 2)
        after = cue(index + 1) if index + 1 < len(words) and not word.ends_clause else ""
        yield _WordInContext(word, before, after, follows_article)
