"""The types that a field can have. A type decides what a user's word covers."""

from enforcer.authority.kinds.base import Kind, Name, Number
from enforcer.authority.kinds.endpoint import Endpoint, Port
from enforcer.authority.kinds.path import Path

KINDS: dict[str, Kind] = {
    "text": Kind(),
    "name": Name(),
    "number": Number(),
    "path": Path(),
    "endpoint": Endpoint(),
    "port": Port(),
}
