"""Tells what a planned run will find at a path of the host's, and adds generated files to it."""

import base64
import os
from collections.abc import Mapping, Sequence

from enforcer.config.files import resolve_links
from enforcer.protocol.plan import Plan
from enforcer.protocol.view_paths import OWN_TREES, shows, within_any


def shows_name(plan: Plan, path: str) -> bool:
    """Whether the name is the host's, so that no generated file can be put there."""
    return shows({*plan.view.visible, *plan.view.layers, *plan.view.links}, path, plan.home)


def is_hidden(plan: Plan, path: str) -> bool:
    return within_any(os.path.realpath(path), {*plan.view.hidden, *plan.view.secrets})


def can_read(plan: Plan, path: str) -> bool:
    resolved = resolve_links(path, ignore_errors=True)
    steps = (step for step in (*resolved.links, resolved.real) if not within_any(step, OWN_TREES))
    return all(shows_name(plan, step) for step in steps) and not is_hidden(plan, path)


def extended(
    plan: Plan, files: Mapping[str, bytes], variables: Mapping[str, str], notices: Sequence[str]
) -> Plan:
    encoded = {path: base64.b64encode(content).decode() for path, content in files.items()}
    changes = {
        "view": plan.view.model_copy(update={"files": plan.view.files | encoded}),
        "environment": {**plan.environment, **variables},
        "notices": [*plan.notices, *notices],
    }
    return plan.model_copy(update=changes)
