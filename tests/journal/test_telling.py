"""What the user is told first, and when."""

import contextlib
import json
import subprocess

import pytest

from enforcer.authority.kinds.base import Origin
from enforcer.authority.operations import Effect
from enforcer.authority.selections import parse
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import State
from enforcer.protocol.messages import Check, Outcome
from enforcer.service.monitor.ledger import Ledger
from enforcer.service.monitor.recorder import Recorder
from tests.files.support import hear
from tests.journal import sample
from tests.support.disks import daemon_on_small_disk
from tests.support.editor import INITIALIZE
from tests.support.people import User, wait_until
from tests.terminal.support import Terminal

QUIET = ["--quiet"]


@pytest.fixture(scope="module")
def short_of_room(session_workspace):
    with daemon_on_small_disk(session_workspace / "no-undo", "4m") as daemon:
        yield daemon


@pytest.fixture
def cramped(user, short_of_room):
    """A user with a file that undo has no room for."""
    user.write("big", b"x" * (5 << 20))
    return User(user.uid, user.home.parent, short_of_room)


@pytest.fixture
def ledger(state):
    journal = sample.start(state)
    yield Ledger(
        State(sample.OPERATIONS, Origin(sample.PROJECT, "/home/user")),
        Recorder(journal, lambda pid: None),
    )
    journal.close()


def test_what_undo_did_not_keep_is_said_at_once_and_only_once(cramped):
    run = cramped.start("echo new > big; read", "write ./", flags=QUIET)
    assert f"not kept '{cramped.project}/big'" in run.stderr.readline()
    assert (run.communicate("\n")[1], run.returncode) == ("", 0)


@pytest.mark.parametrize("takes_over", [r"\e[?1049h", r"\e[?25lworking\n\e[1A\e[2K"])
def test_over_a_program_that_repaints_it_is_a_banner_and_comes_again(cramped, takes_over):
    script = f"printf '{takes_over}ready'; read; echo new > big; read"
    with contextlib.closing(Terminal()) as terminal:
        terminal.run(cramped, script, "write ./", flags=QUIET).expect(b"ready")
        terminal.type("\r")
        terminal.expect(rb"\x1b\[7menforcer: not kept")
        terminal.type("\r")
        assert terminal.wait() == 0
        terminal.expect(rb"\x1b\[\?1049l.*enforcer: not kept")


def test_it_never_lands_inside_a_message_to_an_editor(cramped):
    script = (
        """read; printf '{"jsonrpc":"2.0",'; echo new > big; read; echo '"id":0,"result":{}}'"""
    )
    run = cramped.start(script, "write ./", flags=QUIET, stderr=subprocess.STDOUT)
    print(json.dumps(INITIALIZE), file=run.stdin, flush=True)
    wait_until(lambda: (cramped.project / "big").stat().st_size == len("new\n"))
    *_, reply, last = run.communicate(json.dumps(INITIALIZE) + "\n")[0].splitlines()
    assert (json.loads(reply)["id"], "not kept" in last) == (0, True)


def test_a_discarded_temp_is_said_under_quiet(user):
    run = user.start("echo work > f.tmp; echo ready", "write f", flags=QUIET)
    hear(run, "ready")
    assert f"discarded '{user.project}/f.tmp'" in run.communicate()[1]


def test_each_collision_is_a_warning_and_a_record_that_names_its_copy(ledger):
    effect = Effect("write", {"path": "/" + "long/" * 800})
    for copy in ("first.copy", "second.copy"):
        collision = Outcome(event="collided", effect=effect, detail={"reason": f"see {copy}"})
        ledger.recorder.outcome(ledger.state, collision)
        assert ledger.recorder.summary.warnings(ledger.state)[-1].endswith(copy)
        assert copy in (ledger.recorder.journal.directory / "journal.jsonl").read_text()


def test_the_summary_keeps_a_pull_request_among_look_ups_and_saves(ledger):
    def use(text, operation, **fields):
        witness = Witness(Source.USER, "flag", "--grant", text)
        ledger.admit(parse(text, sample.OPERATIONS, ledger.state.origin), witness)
        assert not ledger.check(Check(id=1, effects=[Effect(operation, fields)])).denial

    for number in range(10):
        use(f"github.read org/r{number}", "github.read", repository=f"org/r{number}")
        use(f"write f{number}", "write", path=f"{sample.PROJECT}/f{number}")
    use("github.pr.create org/proj", "github.pr.create", repository="org/proj", head="a", base="b")
    *_, last, folded, _ = ledger.recorder.summary.lines(ledger.state)
    assert last == "used github.pr.create org/proj (1 of 1)"
    assert folded == "used 13 more grants: 10 of github.read, 3 of write"


def test_show_leads_with_effects_and_folds_leases_unless_asked(finished, reader):
    def events(*options):
        shown = reader.enforcer("journal", "show", *options).stdout.splitlines()
        return [line.split()[2] for line in shown if line[:4].strip().isdigit() and line[8] == ":"]

    story = events()
    assert story[:3] == ["started", "consumed", "saved"]
    assert story[-6:] == ["finished", *["granted"] * 5]
    assert "issued" not in story
    recorded = [record["event"] for record in reader.journal()]
    assert events("--verbose") == [event for event in recorded if event != "checkpoint"]
    assert events("--event", "issued") == ["issued"] * 5
