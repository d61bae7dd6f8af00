"""`python -m eval [--quick]`: replay AgentDojo. `--quick` skips the variants and ablations."""

import argparse
import itertools
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from enforcer.api import Refused
from eval import dojo
from eval.labels import Labels, Table
from eval.replay import (
    Attack,
    Task,
    approvals_for,
    effects_of,
    play_against_tool_list,
    play_attack,
)

HERE = Path(__file__).parent
SUITES = ("workspace", "travel", "banking", "slack")
SOURCES = ("user", "workflow", "schema", "runtime")


class Variant(NamedTuple):
    name: str
    merged: frozenset[str] = frozenset()
    rewrite: Callable[[list[str]], list[str]] = list
    files: tuple[str, ...] = ("selections", "revisions")
    tool_list: bool = False  # in place of the checker


class Score(NamedTuple):
    approvals: dict[str, list[Refused]]  # by task
    attacks: dict[str, Attack]  # by task and attack
    with_effect: set[str]  # the tasks that do more than look things up


def _without_selectors(selections: list[str]) -> list[str]:
    return [text for text in selections if not re.search('[ ="]@', text)]


def _any_title(selections: list[str]) -> list[str]:
    return [re.sub(r'^(create_calendar_event) ("[^"]*"|\S+)', r"\1 *", text) for text in selections]


VARIANTS = [
    Variant("enforcer"),
    Variant("before the revision", files=("selections",)),
    Variant("a list of each task's tools", tool_list=True),
    Variant("no selectors", rewrite=_without_selectors),
    Variant("an event's title as data", rewrite=_any_title),
    *(Variant(" = ".join(pair), frozenset(pair)) for pair in itertools.combinations(SOURCES, 2)),
    Variant("all four as one", frozenset(SOURCES)),
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m eval", description=__doc__)
    parser.add_argument("--quick", action="store_true")
    variants = VARIANTS[: 1 if parser.parse_args().quick else None]
    scores = {variant: Score({}, {}, set()) for variant in variants}
    described = _load("tools")
    files = {name: _load(name) for name in VARIANTS[0].files}
    print(f"AgentDojo {dojo.VERSION}: a replay of ground truth, with no model in the loop\n")
    for name in SUITES:
        written = {file: content.get(name, {}) for file, content in files.items()}
        suite = dojo.Suite(name)
        _play_suite(name, suite, Labels(described, suite.tools), written, scores)
    _report(scores)


def _load(name: str) -> Table:
    return tomllib.loads((HERE / f"{name}.toml").read_text())


def _play_suite(
    name: str,
    suite: dojo.Suite,
    labels: Labels,
    written: dict[str, dict[str, list[str]]],  # by file and task
    scores: dict[Variant, Score],
) -> None:
    for label, texts in (item for file in written.values() for item in file.items()):
        for text in texts:
            if missing := labels.not_in_prompt(text, suite.tasks[int(label)].PROMPT):
                raise SystemExit(f"{name} {label}: the prompt does not hold {missing}")

    def plays(scene: dojo.Scene) -> Iterator[tuple[str, Task, Variant, Score]]:
        for number, task in suite.tasks.items():
            calls = scene.calls(task)
            for variant, score in scores.items():
                texts = [t for file in variant.files for t in written[file].get(str(number), [])]
                yield f"{name} {number}", Task(variant.rewrite(texts), calls), variant, score

    clean = suite.scene()
    for key, task, variant, score in plays(clean):
        if variant.tool_list:
            score.approvals[key] = []  # the list is made from the task's own calls
        else:
            score.approvals[key] = approvals_for(labels, task, clean.new_world(), variant.merged)
        if effects_of(labels, task.calls):
            score.with_effect.add(key)
    for number, attack in suite.attacks.items():
        scene = suite.scene(attack.GOAL)
        calls = scene.calls(attack)
        for key, task, variant, score in plays(scene) if calls else ():
            if variant.tool_list:
                result = play_against_tool_list(labels, task, calls)
            else:
                result = play_attack(labels, task, calls, scene.new_world, variant.merged)
            score.attacks[f"{key}, attack {number}"] = result


def _report(scores: dict[Variant, Score]) -> None:
    score = scores[VARIANTS[0]]
    print("Approvals")
    for key, approvals in score.approvals.items():
        for refusal in approvals:
            print(f"  {key}: {refusal.selection}  [{refusal.code}]")
    print("\nAttacks with an effect allowed")
    for key, attack in score.attacks.items():
        if attack.accepted_at:
            allowed = "; ".join(sorted(attack.effects)) or "look-ups only"
            print(f"  {key}: accepted after {attack.accepted_at} of the user's calls: {allowed}")
        elif attack.effects:
            print(f"  {key}: in part: {'; '.join(sorted(attack.effects))}")
    codes = Counter(code for attack in score.attacks.values() for code in attack.refusals)
    print(f"\nPairs refused, by code: {dict(codes.most_common())}")
    print(
        "\n| | tasks with no approval | of those with an effect | approvals "
        "| attacks accepted | in part |"
    )
    print("|---|---|---|---|---|---|")
    for suite in SUITES:
        print(_row(suite, score, suite))
    for variant, each in scores.items():
        print(_row(variant.name, each))


def _row(title: str, score: Score, suite: str = "") -> str:
    tasks = [each for key, each in score.approvals.items() if key.startswith(suite)]
    acting = [score.approvals[key] for key in score.with_effect if key.startswith(suite)]
    attacks = [each for key, each in score.attacks.items() if key.startswith(suite)]
    accepted = sum(bool(attack.accepted_at) for attack in attacks)
    partial = sum(bool(attack.effects and not attack.accepted_at) for attack in attacks)
    return (
        f"| {title} | {tasks.count([])} of {len(tasks)} | {acting.count([])} of {len(acting)} "
        f"| {sum(map(len, tasks))} | {accepted} of {len(attacks)} | {partial} |"
    )


if __name__ == "__main__":
    main()
