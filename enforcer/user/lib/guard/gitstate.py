"""What git keeps in its own directory, apart from settings and hooks: refs and unfinished work.

Git trusts all of it. A planted file can make the user's next commit or `--continue` run a program,
copy a secret or write anywhere in `.git`. So among the names that are git's, only those known to
be data are ordinary. The others land if every line has a known shape, and are held otherwise.
"""

import re
import stat
from collections.abc import Iterator

from enforcer.user.lib.guard.content import Content

Shape = re.Pattern[bytes]  # of each line that is not empty

_ID = rb"[0-9a-f]{40,64}"
# Git follows a symbolic ref without checking its name.
_REF = rb"refs/(?!.*(?:\.\.|(?i:\.lock)$))[^\0- \x7f]+"
_STRATEGY = rb"(ort|recursive|resolve|octopus|ours|subtree)"
_STRATEGY_OPTION = (
    rb"(ours|theirs|patience|histogram|ignore-[a-z-]+|(no-)?renormalize|no-renames"
    rb"|(diff-algorithm|find-renames|rename-threshold|subtree)(=[\w./%-]*)?)"
)
_KEY = rb"[\w@.+!<> ][\w@.+!<> -]*"  # with no slash, which would make it a file
_NOTHING = rb"(?!)"
# Harmless as a hook, and as settings.
OBJECT_ID = re.compile(_ID)
REF_OR_LOG = re.compile(rb"%b( %b .*)?|ref: %b" % (_ID, _ID, _REF))
_WORK = "(rebase-merge|rebase-apply|sequencer)/"

# The names that are git's, relative to its directory. Other tools keep theirs there too.
_OWN = rf"""head | [a-z]+(_[a-z]+)+ | {_WORK}[a-z0-9_-]+ | refs/.+ | (info|remotes|branches)/[^/]+
    | objects/info/(http-)?alternates | reftable/tables\.list"""
_DATA = re.compile(
    rf"""fetch_head | merge_mode | \w+_(edit)?msg | edit_description
    | bisect_(log|names|terms|run|ancestors_ok|first_parent) | (shallow|sharedindex)_\w+
    | info/(exclude|attributes|sparse-checkout|refs|refs_.{{6}}|.*[.~].*)
    | {_WORK}(\d+ | done | end | msgnum | message(-squash|-fixup)? | current-fixups | amend | patch
        | author-script | stopped-sha | onto | head | head-name | orig-head | squash-onto | dropped
        | interactive | quiet | verbose | signoff | rewritten(-list|-pending)? | ignore_date
        | (drop|keep)_redundant_commits | (no-)?reschedule-failed-exec | cdate_is_adate
        | allow_rerere_autoupdate | rerere-autoupdate | next | last | msg | info | final-commit
        | keep | messageid | scissors | sign | threeway | utf8 | quoted-cr | applying | rebasing
        | abort-safety | original-commit | dirtyindex | patch-merge-index)""",
    re.VERBOSE | re.DOTALL,
)
# The first name that matches decides. Early Python 3.11 misreads `(...)*+`, hence `(?>(...)*)`.
_SHAPES = {
    # An update goes through a symbolic ref, to any name in `.git`.
    "refs/.+": rb"(?!ref:).*|ref: %b" % _REF,
    # One writes files from no branch, and the other copies any file that it names.
    "merge_(autostash|rr)": _NOTHING,
    "bisect_start": rb"[^-\s].*",  # an argument for `git checkout`
    "[a-z_]+": rb"%b|ref: %b" % (_ID, _REF),
    r"reftable/tables\.list": rb"0x[0-9a-f]+-0x[0-9a-f]+-[0-9a-f]+\.(ref|log)",
    _WORK + "(update-refs|refs-to-delete)": rb"%b|%b" % (_ID, _REF),
    # Every step but `exec`. What starts with no letter is a comment, or an error.
    _WORK + "(git-rebase-)?todo": rb"[ \t]*+([^a-z].*|([presfdbltm]|pick|reword|edit|squash|fixup"
    rb"|drop|revert|break|noop|label|reset|merge)(\s.*)?|u(pdate-ref)? +%b)?" % _REF,
    _WORK + "strategy": _STRATEGY,
    _WORK + "strategy_opts": rb"""(?>( ?["']?(--)?%b["']?)*)""" % _STRATEGY_OPTION,
    _WORK + "gpg_sign_opt": rb"-S(%b)?" % _KEY,
    _WORK + "apply-opt": rb"(?>( ?'(-[pC][0-9]+|--whitespace=[a-z-]+|--reject"
    rb"|--ignore-(space-change|whitespace))')*)",
    _WORK + "opts": rb"\[options\]|\t?((no-commit|edit|signoff|record-origin|mainline"
    rb"|allow-(ff|empty|empty-message|rerere-auto)|(keep|drop)-redundant-commits"
    rb"|default-msg-cleanup) = \w+|strategy = %b|strategy-option = %b|gpg-sign = (%b)?)"
    % (_STRATEGY, _STRATEGY_OPTION, _KEY),
    ".*": _NOTHING,
}
_COMPILED = [(re.compile(name, re.DOTALL), re.compile(line)) for name, line in _SHAPES.items()]
_OWN_ENDING = re.compile(rf"/(?=({_OWN})\Z)", re.VERBOSE | re.DOTALL)


def candidate_shapes(path: str) -> Iterator[tuple[int, Shape]]:
    """Yields each depth at which a git directory would own the path, and the shape it needs."""
    folded, is_lock = path.casefold(), path.endswith(".lock")
    for found in _OWN_ENDING.finditer(folded):
        if not (_DATA.fullmatch(found[1]) or (is_lock and found[1].startswith("refs/"))):
            shape = next(line for name, line in _COMPILED if name.fullmatch(found[1]))
            yield folded.count("/", 0, found.end()), shape


def has_shape(content: Content, shape: Shape) -> bool:
    lines = [*filter(None, content.data.split(b"\n"))]
    if content.data.startswith(b"ref:") and len(lines) > 1:
        return False  # git reads it all as one name
    return stat.S_ISREG(content.mode) and content.is_whole and all(map(shape.fullmatch, lines))
