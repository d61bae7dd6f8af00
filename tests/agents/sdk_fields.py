"""Makes one small request for each field of an SDK's types, in each place where it can stand."""

import datetime
import enum
import functools
import os
import re
import types
import typing
from collections import abc

import pydantic
import typing_extensions as hints

URL = "https://elsewhere.example/a"
ADDRESS = re.compile(r"(url|uri|uri_prefix|endpoint|file_data)$")
# Where a type allows any JSON, nothing in it may be taken for a part of the request.
ANY_JSON = {"image_url": URL, "tools": [{"type": "web_search"}], "made_up": 1}
# An SDK turns a class into a schema, which is any JSON too.
_ANY = (object, typing.Any, type, types.GenericAlias, types.UnionType, typing._UnionGenericAlias)
_TEXT = (str, bytes, os.PathLike, datetime.datetime)


def samples(annotation, spell=str, path="", above=()):
    """Pairs of a path, such as `.messages.content<image>.source<url>.url`, and a value."""
    origin, arguments = hints.get_origin(annotation), hints.get_args(annotation)
    if isinstance(annotation, hints.TypeAliasType):
        if annotation not in above:
            yield from samples(annotation.__value__, spell, path, (*above, annotation))
    elif origin in (hints.Required, hints.NotRequired, hints.Annotated):
        yield from samples(arguments[0], spell, path, above)
    elif origin in (typing.Union, types.UnionType):
        for member in arguments:
            yield from samples(member, spell, path, above)
    elif origin in (typing.Literal, hints.Literal):
        yield from ((f"{path}={value}", value) for value in arguments)
    elif origin in (dict, abc.Mapping):
        for where, value in samples(arguments[1], spell, f"{path}.*", above):
            yield where, {"chosen_freely": value}
    elif origin:
        assert len(arguments) == 1, f"{path}: what is {annotation!r}?"
        yield from ((where, [v]) for where, v in samples(arguments[0], spell, path, above))
    elif (fields := fields_of(annotation)) is not None:
        if annotation not in above:
            yield from _of_table(fields, spell, path, (*above, annotation))
    elif annotation in _ANY:
        yield path, ANY_JSON
    elif annotation in (int, float, bool):
        yield path, annotation(1)
    elif isinstance(annotation, type) and issubclass(annotation, enum.Enum):
        yield path, next(iter(annotation)).value
    elif annotation is not types.NoneType:
        # Taken for text, a type that is not understood would hide all the fields in it.
        assert annotation in _TEXT, f"{path}: what is {annotation!r}?"
        yield path, text_at(path)


def text_at(path):
    return URL if ADDRESS.search(path) else "text"


def _of_table(fields, spell, path, above):
    tags = [tag for where, tag in samples(fields.get("type", types.NoneType)) if "=" in where]
    for tag in tags or [None]:
        here, base = (f"{path}<{tag}>", {"type": tag}) if tag else (path, {})
        yield here, base
        for key, annotation in fields.items():
            if key not in base:
                for where, value in samples(annotation, spell, f"{here}.{key}", above):
                    yield where, {**base, spell(key): value}


@functools.cache
def fields_of(annotation):
    if hints.is_typeddict(annotation):
        return hints.get_type_hints(annotation)
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        annotation.model_rebuild()
        fields = annotation.model_fields.items()
        return {
            field.alias if field.alias and name.endswith("_") else name: field.annotation
            for name, field in fields
        }
    return None
