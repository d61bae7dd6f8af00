"""The request of `enforcer cache` and `enforcer history`. Failed may come in place of a reply."""

from typing import Literal, NotRequired, TypedDict


class Request(TypedDict):
    type: Literal["caches"]
    version: Literal[1]
    uid: NotRequired[int | None]  # for root: another user's caches
    clear: NotRequired[list[str]]  # ids from an earlier listing
    open: NotRequired[list[str]]  # paths; instead of a Reply, an Opened comes for each such cache


class Opened(TypedDict):
    """One descriptor: its directory. End follows the last."""

    type: Literal["opened"]
    path: str
    project: str


class End(TypedDict):
    type: Literal["end"]


class Label(TypedDict):
    id: str
    path: str | None  # these three are None until a run has labelled the cache
    project: str | None
    profiles: list[str] | None


class Cache(Label):
    used: float  # seconds since 1970
    in_use: bool
    size: int  # in bytes
    disposable: NotRequired[bool]  # a tool can fill it again
    history: NotRequired[str]  # the name of the history that it is part of, under any profiles


class Reply(TypedDict):
    type: Literal["caches"]
    caches: list[Cache]  # those that remain
    busy: list[str]  # the ids that were not cleared, as a run is using them
    quota: int  # in bytes
