"""How a selection becomes a grant, and how a grant ends."""

from collections.abc import Callable

from immutables import Map

from enforcer.authority import selectors
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import Selection
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import MAIN_HOLDER, PENDING, Ending, Grant, State

MAX_GRANTS = 100_000

Ids = tuple[str, ...]


def admit(
    state: State, selection: Selection, witness: Witness, now: float, holder: str = MAIN_HOLDER
) -> tuple[State, list[Grant]]:
    """Accept the user's selection. Any grants after the first are those that it implies."""
    if witness.source is not Source.USER:
        raise Malformed(f"only you can grant, and this came from {witness.source.in_words}")
    require_canonical(state, selection)
    state.check_ceiling(state, selection)
    expires = None if selection.ttl is None else now + selection.ttl
    grant = Grant(
        "", selection.operation, selection.patterns, selection.uses, expires, witness, holder
    )
    state, grant = register(state, grant._replace(selectors=selection.selectors))
    destination = state.operations[grant.operation].destination.name
    if any(selector.field == destination for selector in grant.selectors):
        return state, [grant]
    state, brought = add_implied(state, grant)
    return state, [grant, *brought]


def implied(state: State, grant: Grant) -> list[Selection]:
    """Its standing look-ups and, for a bundle, its members. All are on the same destination."""
    operation, found = state.operations[grant.operation], []
    for name in (*operation.brings, *operation.members):
        destination, *others = state.operations[name].user_fields
        patterns = {field.name: field.default or "" for field in others}
        patterns[destination.name] = grant.patterns[operation.destination.name]
        found.append(Selection(name, patterns, grant.uses if name in operation.members else None))
    return found


def add_implied(state: State, grant: Grant) -> tuple[State, list[Grant]]:
    operation, added = state.operations[grant.operation], []
    observation = dict(grant.chosen).get(operation.destination.name)
    for name, patterns, uses, *_ in implied(state, grant):
        destination = state.operations[name].destination.name
        below = grant._replace(
            operation=name,
            patterns=patterns,
            uses=uses,
            parent=grant.id,
            charges=grant.accounts if name in operation.members else (),
            selectors=(),
            chosen=((destination, observation),) if observation else (),
        )
        state, below = register(state, below)
        added.append(below)
    return state, added


def lend(state: State, grant: Grant, wanted: Selection, holder: str) -> tuple[State, list[Grant]]:
    """Gives an MCP server a grant for one effect, whose use of `grant` is already spent."""
    uses = None if state.available(grant) is None else 1
    loan = grant._replace(patterns=wanted.patterns, uses=uses, holder=holder, parent=grant.id)
    state, loan = register(state, loan._replace(depth=0, charges=(), is_loan=True))
    state, brought = add_implied(state, loan)
    return state, [loan, *brought]


def is_near_limit(state: State) -> bool:
    """Past this, the run can cause no more grants, so that the user always has room for theirs."""
    return len(state.grants) >= MAX_GRANTS // 2


def require_canonical(state: State, selection: Selection) -> None:
    """A selection that crossed a process boundary must be one that `parse` could have made."""
    operation = state.operations.get(selection.operation)
    if operation is None or set(selection.patterns) != {f.name for f in operation.user_fields}:
        raise Malformed("a selection names an unknown operation, or the wrong fields for it")
    selected, reread = {selector.field for selector in selection.selectors}, []
    for field in operation.user_fields:
        pattern = selection.patterns[field.name]
        if field.name in selected and operation.name != "read":
            reread.append(selectors.parse(pattern, field, state.operations, state.origin))
        elif not pattern or KINDS[field.kind].pattern(pattern, state.origin) != pattern:
            raise Malformed(f"the {field.name} of a selection is not in canonical form")
    if tuple(reread) != selection.selectors:
        raise Malformed("the selectors of a selection are not in canonical form")
    if any(limit is not None and not limit > 0 for limit in (selection.uses, selection.ttl)):
        raise Malformed("a selection's uses and ttl must be above zero")


def register(state: State, grant: Grant) -> tuple[State, Grant]:
    """Give a grant its id and index it. The caller has checked that it is authorised."""
    if len(state.grants) >= MAX_GRANTS:
        raise Malformed(f"a run can have at most {MAX_GRANTS} grants; start a new run")
    grant = grant._replace(id=f"g{len(state.grants) + 1}")
    awaiting, children = state.awaiting, state.children
    for source in {selector.operation for selector in grant.selectors}:
        awaiting = awaiting.set(source, (*awaiting.get(source, ()), grant.id))
    for above in filter(None, {grant.parent, *grant.charges}):
        children = children.set(above, children.get(above, Map()).set(grant.id, None))
    state = _reindex(state, grant, lambda ids: (*ids, grant.id))
    grants = state.grants.set(grant.id, grant)
    return state._replace(grants=grants, awaiting=awaiting, children=children), grant


def end(state: State, ids: set[str], how: Ending) -> tuple[State, list[Grant]]:
    """End grants, and all that descend from them. Returns those newly ended, oldest first."""
    pending, ended = [each for each in ids if each in state.grants], []
    gone: set[str] = set()
    while pending:
        grant = state.grants[pending.pop()]
        if grant.id in state.ended:
            continue
        pending += state.children.get(grant.id, ())
        ended.append(grant)
        gone.add(grant.id)
        state = state._replace(ended=state.ended.set(grant.id, how))
        if grant.is_loan:
            # Other grants stay in the index, to explain later refusals.
            state = _reindex(state, grant, lambda ids: tuple(i for i in ids if i not in gone))
    return state, sorted(ended, key=lambda grant: int(grant.id[1:]))


def _reindex(state: State, grant: Grant, change: Callable[[Ids], Ids]) -> State:
    fields = state.operations[grant.operation].user_fields[:2]
    keys = [KINDS[field.kind].key(grant.patterns[field.name]) for field in fields]
    first, second, *_ = [PENDING, ""] if grant.selectors else [*keys, ""]
    slot = (grant.holder, grant.operation, first)
    bucket = state.grant_index.get(slot, Map())
    bucket = bucket.set(second, change(bucket.get(second, ())))
    return state._replace(grant_index=state.grant_index.set(slot, bucket))
