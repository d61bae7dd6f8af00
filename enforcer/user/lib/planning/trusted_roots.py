"""Whoever adds a root certificate can pose as any server, so none may come from a run."""

from enforcer.config.files import resolve_links
from enforcer.protocol.trust_stores import Bundle, system_bundle
from enforcer.user.lib.planning.provenance import planted_file, reporting_os_errors


def require_unplanted(path: str) -> None:
    """Raises EnforcerError."""
    with reporting_os_errors():
        if untrusted := planted_file(resolve_links(path), installs=True):
            raise untrusted


def trusted_bundle() -> Bundle | None:
    """In a container or under Nix, the system's bundle may be the user's. Raises EnforcerError."""
    if bundle := system_bundle():
        require_unplanted(bundle.path)
    return bundle
