"""Tells what other threads have done to the objects of a function while it was traced."""

from .._native import Tensor
from ._objects import CONTAINERS, DICTS, MISSING, find, items_of
from ._record import Node, Write, fetch_attribute, is_same


def is_another_threads(write: Write, since: int) -> bool:
    """Whether it stores tensors, all of which other threads have made since that birth."""
    new = write.new
    if write.how == "items":
        old = set(map(id, write.old))
        new = [x for x in new if id(x) not in old]
    verdicts = (
        x._is_another_threads and x._birth > since for x in find(new, Tensor, plain_tensors=True)
    )
    return next(verdicts, False) and all(verdicts)


def is_as_met(node: Node) -> bool:
    """Whether the parts of the object that the function may have read are still the same ones."""
    if node.kind in CONTAINERS and (node.is_whole or (node.edges and node.kind not in DICTS)):
        items = items_of(node.value, node.kind)
        return len(items) >= len(node.items) and all(map(is_same, items, node.items))
    for (step, key), child in node.edges.items():
        if step == "item":
            now = node.kind.get(node.value, key, MISSING)
        elif step == "attribute" and node.is_settable:
            now = fetch_attribute(node.value, key)
        else:
            continue
        if not is_same(child.value, now):
            return False
    return True
