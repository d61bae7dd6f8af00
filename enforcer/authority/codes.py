"""Every denial code. Programs match on these, so one is never renamed or reused."""

from collections.abc import Callable
from typing import Annotated, Literal


class _ValidatedAsString:
    """Makes pydantic accept any string, since a peer of another version may have other codes."""

    @staticmethod
    def __get_pydantic_core_schema__(_: object, schema_for: Callable[[type], object]) -> object:
        return schema_for(str)


Code = Annotated[
    Literal[
        # Grants and workflows.
        "not-granted",
        "not-selected",
        "protected",
        "budget-spent",
        "grant-expired",
        "grant-revoked",
        "not-in-workflow",
        "out-of-order",
        "wrong-source",
        "wrong-holder",
        "wrong-operation",
        "lease-spent",
        "lease-expired",
        "beyond-parent",
        "too-deep",
        "unknown-effect",
        "malformed",
        "too-many-leases",
        "too-many-grants",
        "journal-failed",
        # Files.
        "hidden",
        "needs-tree",
        "cannot-replace",
        "cannot-look",
        "host-fifo",
        "moved",
        "too-many-temps",
        "cache-full",
        "unmapped-group",
        # The network.
        "forbidden",
        "private-address",
        "too-many-connections",
        "tls-failed",
        "upstream-failed",
        "lookup-failed",
        "rate-limited",
        "grant-ended",
        "no-verdict",
        "unreadable-request",
        "ambiguous-request",
        "request-too-large",
        "request-stalled",
        "bad-method",
        "method-override",
        "host-mismatch",
        "model-websocket",
        "no-credential",
        "credential-in-clear",
        "no-login",
        "login-in-run",
        # MCP servers and editors.
        "tools-changed",
        "editor-call",
        "editor-message",
    ],
    _ValidatedAsString,
]
