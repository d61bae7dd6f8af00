"""Imported before structlog, which would load rich only to colour tracebacks.

Whatever the daemon imports is in every process of every run.
"""

import sys

if "rich" not in sys.modules:
    sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        import structlog  # noqa: F401
    finally:
        del sys.modules["rich"]
