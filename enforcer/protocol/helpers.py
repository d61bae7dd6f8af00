"""A helper's replies to its order: any number of Item, then Done, or the Failed in launcher.py."""

from typing import Literal, TypedDict


class Item(TypedDict):
    item: object  # each order in cleanup.py says what its items are


class Done(TypedDict):
    type: Literal["done"]
