"""`--ask`: an effect that no grant allows waits for the user.

A question never changes and its number is never reused, so an answer binds what was shown. A yes
is an ordinary grant, after which the effect is checked again. Everything else is a no.
"""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from enforcer import clock
from enforcer.authority import checker, denials, grants, tool_calls
from enforcer.authority.denials import Denial
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.operations import Effect
from enforcer.authority.selections import Selection, parse, spell
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import MAIN_HOLDER, State
from enforcer.journal import events
from enforcer.protocol.client import Ask, AskClosed, ForUser, Notice
from enforcer.protocol.messages import Answered, Check, Model, Verdict
from enforcer.protocol.processes import ProcessInfo
from enforcer.service.monitor import question_text, verdicts, views
from enforcer.service.monitor.event_loop import Connection
from enforcer.service.monitor.granting import WIDENS_VIEW, Done, Granting, Result
from enforcer.service.monitor.planner_client import is_alive
from enforcer.service.monitor.provenance_hints import ProvenanceHints
from enforcer.service.monitor.sandbox_lifecycle import Run
from enforcer.text import quoted

ANSWER_SECONDS = 120
MAX_OPEN = 8
MAX_WAITING = 256
# Once this many have ended in a no within a minute, nothing new is asked.
MAX_REFUSED_A_MINUTE = 10
# Tools try again at once, in another way, when a save fails.
_AFTER_TIMEOUT_SECONDS = 30
_MAX_SELECTION = 2000
INSTALL_SECONDS = 600


class Answer(Model):
    type: Literal["answer"]
    id: int
    choice: Literal["once", "run", "no"]


class Offered(NamedTuple):
    once: Selection
    for_run: Selection


class Consent(NamedTuple):
    """What a question asks for, where that is no grant."""

    give: Callable[[bool, Witness, Done], None]  # after a yes, which may be for "once"
    release: Callable[[bool], None]  # lets those who wait go on, or refuses them
    pids: Callable[[], list[int | None]]  # of those who wait


@dataclass
class Question:
    id: int
    subject: Offered | Consent
    text: str
    lines: list[str]
    deadline: float
    waiting: list[tuple[Connection, Check]] = field(default_factory=list)
    is_answered: bool = False

    @property
    def pids(self) -> list[int | None]:
        if isinstance(self.subject, Consent):
            return self.subject.pids()
        return [check.pid for _, check in self.waiting]


class Approvals:
    def __init__(
        self,
        run: Run,
        granting: Granting,
        hints: ProvenanceHints,
        send_to_client: Callable[[ForUser], None],
        *,
        enabled: bool,
        can_prompt: bool,
    ) -> None:
        self._run = run
        self._granting = granting
        self._hints = hints
        self._send_to_client = send_to_client
        self._enabled = enabled
        # An MCP tool that nothing describes is asked about in a terminal even without `--ask`.
        self._asks_about_tools = enabled or can_prompt
        self.can_prompt = can_prompt
        self._ids = itertools.count(1)
        self._open: dict[str, Question] = {}
        self._refused_until: dict[str, float] = {}
        self._refused_at: deque[float] = deque(maxlen=MAX_REFUSED_A_MINUTE)
        self._warned_until = 0.0

    @property
    def questions(self) -> list[Question]:
        return [each for each in self._open.values() if not each.is_answered]

    def would_ask(self, effect: Effect, denial: Denial, holder: str) -> bool:
        text = self._selection_to_ask(effect, denial, holder) if self._enabled else None
        return text is not None and (text in self._open or self._has_room())

    def hold(self, connection: Connection, check: Check) -> bool:
        """Whether the Check now waits for the user. If not, it is still to be checked."""
        is_tool = self._asks_about_tools and check.leads_to is not None
        if not ((self._enabled or is_tool) and check.may_ask):
            return False
        if check.step == "preview" or check.leases:
            return False
        verdict = self._preview(check)
        effect, denial = check.effects[verdict.denied_effect], verdict.denial
        if denial is None or (text := self._selection_to_ask(effect, denial, check.holder)) is None:
            return False
        if not (self._enabled or tool_calls.offers_whole_tool(effect, denial, check.leads_to)):
            return False
        waiting = sum(len(each.waiting) for each in self._open.values())
        if waiting >= MAX_WAITING or not (text in self._open or self._has_room()):
            self._warn_of_flood()
            return False
        question = self._open.get(text) or self._ask(text, effect, denial, check)
        question.waiting.append((connection, check))
        if check.parks:
            connection.send(verdict.model_copy(update={"waiting": True}))
        return True

    def ask_for(
        self,
        consent: Consent,
        text: str,
        operation: str,
        lines: list[str],
        process: ProcessInfo | None,
    ) -> bool:
        """Whether the user is now being asked. `text` must name no open question."""
        if not self._enabled or clock.now() < self._refused_until.get(text, 0):
            return False
        if not self._has_room():
            self._warn_of_flood()
            return False
        self._put(consent, text, operation, lines, process, None)
        return True

    def settle(self, text: str) -> None:
        """The user has given by another way what this question asks for."""
        if (question := self._open.get(text)) and not question.is_answered:
            self._close_question(question, "granted")
            self._release(question, allowed=True)

    def answer(self, answer: Answer, place: str) -> bool:
        """False if it came too late."""
        question = next((each for each in self.questions if each.id == answer.id), None)
        if question is None:
            return False
        self._close_question(question, answer.choice, place)
        if answer.choice == "no":
            self._refuse(question, float("inf"))
            return True
        subject, is_once = question.subject, answer.choice == "once"
        witness = Witness(Source.USER, "approval", events.approval_place(question.id, place), "")

        def granted(result: Result) -> None:
            if result.error:
                self._send_to_client(Notice(type="notice", text=f"not granted: {result.error}"))
                self._refuse(question, _AFTER_TIMEOUT_SECONDS)
            else:
                for text in result.notices if isinstance(subject, Consent) else ():
                    self._send_to_client(Notice(type="notice", text=text))
                self._release(question, allowed=True)
                self.review()

        if isinstance(subject, Consent):
            subject.give(is_once, witness, granted)
        else:
            selection = subject.once if is_once else subject.for_run
            span = spell(selection, self._run.ledger.state.operations[selection.operation])
            self._granting.approve(selection, witness._replace(span=span), granted)
        return True

    def review(self) -> None:
        """Close the questions that have timed out, lost their process, or been granted since."""
        for question in self.questions:
            if clock.now() >= question.deadline:
                self._close_question(question, "timeout")
                self._refuse(question, _AFTER_TIMEOUT_SECONDS)
            elif not any(pid is None or is_alive(pid) for pid in question.pids):
                self._close_question(question, "withdrawn")
                self._refuse(question, 0)
            elif any(not self._preview(check).denial for _, check in question.waiting):
                self._close_question(question, "granted")
                self._release(question, allowed=True)

    def close(self) -> None:
        """The command is gone, so nothing more is asked."""
        self._enabled = self._asks_about_tools = False
        for question in self.questions:
            self._close_question(question, "withdrawn")
            self._release(question, allowed=False)

    def _preview(self, check: Check) -> Verdict:
        return self._run.ledger.check(check.model_copy(update={"step": "preview", "lend_to": None}))

    def _selection_to_ask(self, effect: Effect, denial: Denial, holder: str) -> str | None:
        """The selection to ask for, if a yes would really let the effect through."""
        if holder != MAIN_HOLDER or denial.selection is None:
            return None
        state, now = self._run.ledger.state, clock.now()
        selection = _for_once(state, effect, denial)
        text = spell(selection._replace(ttl=None), state.operations[effect.operation])
        if len(text) > _MAX_SELECTION or now < self._refused_until.get(text, 0):
            return None
        try:
            state, _ = grants.admit(state, selection, Witness(Source.USER, "", "", text), now)
        except Malformed:
            return None
        return (
            None if isinstance(checker.attempt(state, effect, None, holder, now), Denial) else text
        )

    def _has_room(self) -> bool:
        recent = sum(clock.now() - moment < 60 for moment in self._refused_at)
        return len(self._open) < MAX_OPEN and recent < MAX_REFUSED_A_MINUTE

    def _warn_of_flood(self) -> None:
        if clock.now() >= self._warned_until:
            self._warned_until = clock.now() + 60
            text = "the run asks for too much at once, so some of it is refused without asking"
            self._send_to_client(Notice(type="notice", text=text))

    def _ask(self, text: str, effect: Effect, denial: Denial, check: Check) -> Question:
        state, process = self._run.ledger.state, self._run.ledger.recorder.process(check.pid)
        selection = _for_once(state, effect, denial)
        seen_in = self._hints.origin(state, effect, denial.field)
        origin = f"{seen_in}, not in your request" if seen_in and self._hints.prompts else seen_in
        lines = question_text.lines(
            state,
            effect,
            denial,
            process,
            origin,
            unlinks=check.unlinks,
            leads_to=check.leads_to,
            sight=self._sight(effect),
            once=selection,
        )
        for_run = selection._replace(uses=None, ttl=None)
        if tool_calls.offers_whole_tool(effect, denial, check.leads_to):
            for_run = tool_calls.whole_tool(effect)
        offered = Offered(selection, for_run)
        return self._put(offered, text, effect.operation, lines, process, seen_in)

    def _put(
        self,
        subject: Offered | Consent,
        text: str,
        operation: str,
        lines: list[str],
        process: ProcessInfo | None,
        seen_in: str | None,
    ) -> Question:
        question = Question(next(self._ids), subject, text, lines, clock.now() + ANSWER_SECONDS)
        self._open[text] = question
        self._run.ledger.recorder.asked(question.id, operation, text, process, seen_in)
        if self.can_prompt:
            self._send_to_client(Ask(type="ask", id=question.id, lines=lines))
        else:
            notice = f"{quoted(text)} waits for your answer in `enforcer watch`"
            self._send_to_client(Notice(type="notice", text=notice))
        return question

    def _sight(self, effect: Effect) -> views.Sight:
        """Whether the run can already see the path that a yes would reveal."""
        path, main = next(iter(effect.fields.values()), ""), self._run.sandboxes.get(MAIN_HOLDER)
        if effect.operation not in WIDENS_VIEW or not path.startswith("/"):
            return "seen"
        sight = views.sight(main.plan.view, path.rstrip("/"), main.plan.home) if main else "outside"
        # Naming a path unmasks it, but only a write brings it in from outside.
        return "seen" if sight == "outside" and effect.operation != "write" else sight

    def _close_question(
        self, question: Question, how: events.Answer, place: str | None = None
    ) -> None:
        question.is_answered = True
        self._run.ledger.recorder.answered(question.id, question.text, how, place)
        if self.can_prompt:
            self._send_to_client(AskClosed(type="ask-closed", id=question.id))

    def _refuse(self, question: Question, seconds: float) -> None:
        now = clock.now()
        self._refused_at.append(now)
        self._refused_until = {text: end for text, end in self._refused_until.items() if end > now}
        self._refused_until[question.text] = now + seconds
        self._release(question, allowed=False)

    def _release(self, question: Question, *, allowed: bool) -> None:
        del self._open[question.text]
        if isinstance(question.subject, Consent):
            question.subject.release(allowed)
        for connection, check in question.waiting:
            if check.parks:
                connection.send(Answered(id=check.id, allowed=allowed))
            elif not (allowed and self.hold(connection, check)):  # another effect may need a yes
                verdicts.answer(self._run, connection, check)


def _for_once(state: State, effect: Effect, denial: Denial) -> Selection:
    """One use of this very effect. But one install is many downloads, so it gets some time."""
    selection = denials.narrowest(state, effect)
    if not state.operations[effect.operation].is_download or denial.code == "budget-spent":
        return selection
    if denial.code != "not-granted":
        selection = parse(denial.selection or "", state.operations, state.origin)
    elif denial.field != "package":
        selection = denials.any_package(selection)
    return selection._replace(uses=None, ttl=INSTALL_SECONDS)
