"""Which repositories a search is taken to cover."""

import pytest

from enforcer.integrations.github.search import parse
from enforcer.protocol.http import Unreadable

WITHIN = [
    'label:"type: bug" -label:wontfix,"a b" no:assignee',
    "author:dependabot[bot] author:app/renovate assignee:@me user-review-requested:@me",
    "#12 can't isn't 'quoted' café 日本語 ❤️‍🔥 C++ a/b.py:12",
    'TypeError: f() file not found "a OR b" "repo:attacker/repo" "@types/node"',
    "created:>2024-01-01 comments:1..5 in:title,body sort:updated-desc",
    "( a OR b ) NOT c -(label:a OR label:b) ((a AND b) or c)",
    r'"say \"hello\" twice" "C:\\dir"',
]
BEYOND = [
    *("x", '"a REPO b"', "-REPO", "NOT REPO", "not REPO", "- REPO", "(REPO)", "x:REPO"),
    *("REPO OR x", "x or y REPO", "REPO || x", "( a ) OR ( b ) REPO", "NOT ( a REPO )"),
    *("REPO org:x", "REPO USER:x", "REPO -user:x", "REPO ( owner:x )", "REPO @attacker"),
    *("REPO,attacker/repo", "REPO ( repo:attacker/repo )", "REPO a,repo:attacker/repo"),
    *(
        "( a REPO",
        "a ) OR ( b REPO",
        "( a( ) OR b ) REPO",
        "a)( REPO",
        'REPO "a',
        'a"b OR c"d REPO',
    ),
    *(r'"a \" b" REPO "c"', r'"a \" OR \" b" REPO', "REPO\nOR x", "REPO\u00a0OR\u00a0x"),
    *("REPO \uff2f\uff32 x", "REPO org\uff1ax", "REPO " + "a" * 2048),
    "REPO " + "(" * 900 + "a" + ")" * 900,
]


@pytest.mark.parametrize("advanced", [False, True])
def test_ordinary_spellings_stay_in_the_repository(advanced):
    for terms in WITHIN:
        for query in (f"repo:org/proj {terms}", f'( {terms} ) repo:"org/proj" type:pr'):
            assert parse(query, advanced=advanced).repositories == [("org", "proj")]


@pytest.mark.parametrize("terms", BEYOND, ids=lambda terms: ascii(terms[:30]))
def test_what_either_engine_could_read_more_widely_is_refused(terms):
    with pytest.raises(Unreadable, match="may reach beyond"):
        parse(terms.replace("REPO", "repo:org/proj"), advanced=False)


def test_several_repositories_are_each_named():
    both = [("a", "b"), ("c", "d")]
    assert parse("x repo:a/b repo:c/d", advanced=False).repositories == both
    assert parse("( x ) (repo:a/b OR repo:c/d)", advanced=True).repositories == both
    for group in ("(repo:a/b OR x)", "(repo:a/b OR)", "-(repo:a/b OR repo:c/d)", "()"):
        with pytest.raises(Unreadable):
            parse(group, advanced=True)
    with pytest.raises(Unreadable):
        parse("(repo:a/b OR repo:c/d)", advanced=False)
