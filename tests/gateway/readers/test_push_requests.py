"""The list of refs at the start of a push."""

import pytest

URL = "https://github.com/org/proj.git/git-receive-pack"
OLD, NEW, ZERO = "1" * 40, "2" * 40, "0" * 40


def packets(*lines):
    return b"".join(b"%04x%b" % (len(line.encode()) + 4, line.encode()) for line in lines) + b"0000"


def push(*refs, new=NEW):
    first, *rest = (f"{OLD} {new} {ref}" for ref in refs)
    return packets(f"{first}\0 report-status side-band-64k", *rest) + b"PACK"


def test_one_push_spends_one_use_of_each_grant_that_it_needs(desk):
    judge = desk("git.push org/proj ref=fix/*", "git.push org/proj ref=refs/tags/v* uses=2")
    refs = ("refs/heads/fix/a", "refs/heads/fix/b", "refs/tags/v1", "refs/tags/v2")
    assert judge.send("POST", URL, push(*refs)) == "allowed"
    assert judge.send("POST", URL, push("refs/heads/fix/a")) == "budget-spent"
    assert judge.send("POST", URL, push("refs/tags/v3")) == "allowed"


@pytest.mark.parametrize(
    "ref", ["refs/heads/main", "refs/tags/fix/a", "refs/heads/fix/a,fix/b", "refs/fix/a"]
)
def test_the_remedy_for_an_ungranted_ref_allows_it(desk, ref):
    judge = desk("git.push org/proj ref=fix/a,fix/b")
    assert judge.send("POST", URL, push("refs/heads/fix/a", ref)) == "not-granted"
    assert judge.denial.field == "ref"
    assert desk(judge.denial.selection).send("POST", URL, push(ref)) == "allowed"


@pytest.mark.parametrize("zero", [ZERO, "0" * 64])
def test_deleting_and_updating_are_separate_rights(desk, zero):
    update, deletion = push("refs/heads/a"), push("refs/heads/a", new=zero)
    pusher, deleter = desk("git.push org/proj"), desk("git.delete org/proj ref=a")
    assert pusher.send("POST", URL, deletion) == deleter.send("POST", URL, update) == "not-granted"
    assert pusher.send("POST", URL, update) == deleter.send("POST", URL, deletion) == "allowed"


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"0000" + push("refs/heads/main"),
        b"+" + push("refs/heads/fix/a")[1:],
        push("refs/heads/fix/a")[:60],
        packets(f"{OLD} {NEW} refs/heads/fix/a")[:-4] + b"0001" + push("refs/heads/main"),
        packets("push-cert\0 report-status", f"{OLD} {NEW} refs/heads/main"),
        packets(f"{OLD} {NEW} refs/heads/fix/a\n{OLD} {NEW} refs/heads/main"),
        push("refs/heads/fix/../main"),
        push("refs/heads/fix/*"),
        push("fix/a"),
        push(*(f"refs/heads/fix/{n}" for n in range(501))),
    ],
    ids=range(11),
)
def test_a_list_that_git_would_not_write_is_refused(desk, body):
    judge = desk("git.push org/proj ref=fix/*")
    assert judge.send("POST", URL, body) == "unreadable-request"
    assert judge.send("POST", URL, b"0000") == "allowed"
    shallow = packets(f"shallow {OLD}\n")[:-4]
    assert judge.send("POST", URL, shallow + push("refs/heads/fix/a")) == "allowed"


def test_a_compressed_push_is_refused(desk):
    judge, body = desk("git.push org/proj"), push("refs/heads/a")
    assert judge.send("POST", URL, body, content_encoding="gzip") == "unreadable-request"
    assert judge.send("POST", URL, body) == "allowed"
