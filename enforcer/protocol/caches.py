"""The one request of `enforcer cache`, and its reply. Failed may come in place of the reply."""

from typing import Literal, NotRequired, TypedDict


class Request(TypedDict):
    type: Literal["caches"]
    version: Literal[1]
    uid: NotRequired[int | None]  # for root: another user's caches
    clear: NotRequired[list[str]]  # ids from an earlier listing


class Label(TypedDict):
    id: str
    path: str | None  # these three are None until a run has labelled the cache
    project: str | None
    profiles: list[str] | None


class Cache(Label):
    used: float  # seconds since 1970
    in_use: bool
    size: int  # in bytes


class Reply(TypedDict):
    type: Literal["caches"]
    caches: list[Cache]  # those that remain
    busy: list[str]  # the ids that were not cleared, as a run is using them
    quota: int  # in bytes
