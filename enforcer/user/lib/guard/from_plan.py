"""Builds the guard's policy from a launch plan."""

import base64

from enforcer.protocol.plan import Plan
from enforcer.user.lib.guard.guard import GuardPolicy
from enforcer.user.lib.guard.masks import object_ids


def policy_of(plan: Plan) -> GuardPolicy:
    shown = plan.view.stand_ins.items()
    return GuardPolicy(
        plan.home,
        plan.project,
        plan.protected,
        plan.held,
        plan.protected_paths,
        plan.git_configs,
        plan.search_path,
        plan.untracked_secrets,
        [(path, object_ids(base64.b64decode(content))) for path, (content, _) in shown],
        plan.checkouts,
    )
