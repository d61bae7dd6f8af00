"""The types that a field can have. A type decides which values a pattern covers."""

from enforcer.authority.kinds.arguments import Arguments
from enforcer.authority.kinds.base import Kind, Name, Number
from enforcer.authority.kinds.endpoint import Endpoint, Port
from enforcer.authority.kinds.git import Refs, Remote, Repository
from enforcer.authority.kinds.package import Crate, GoModule, PythonPackage
from enforcer.authority.kinds.path import Path
from enforcer.authority.kinds.web import BaseUrl, Methods, Url

KINDS: dict[str, Kind] = {
    "text": Kind(),
    "name": Name(),
    "number": Number(),
    "path": Path(),
    "endpoint": Endpoint(),
    "port": Port(),
    "url": Url(),
    "base-url": BaseUrl(),
    "methods": Methods(),
    "remote": Remote(),
    "repository": Repository(),
    "refs": Refs(),
    "python-package": PythonPackage(),
    "crate": Crate(),
    "go-module": GoModule(),
    "arguments": Arguments(),
}
