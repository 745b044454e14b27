"""Pytrees: nested containers, taken apart into their leaves and put together again."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from .._docs import shared_docs
from .._native import Tensor, all_tensors

_T = TypeVar("_T")
_Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
_Unflatten = Callable[[Any, Sequence[Any]], Any]

_docs = shared_docs("""
    Args:
        tree: Any nesting of tuples, lists, dicts, modules and registered classes. None is an empty
            container, and anything else is a leaf.
        is_leaf: A test for containers that are to count as leaves.
""")


def _keys(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    """Sorted, so that equal dicts have one structure however they were filled."""
    try:
        return tuple(sorted(mapping))
    except TypeError:
        return tuple(sorted(mapping, key=repr))


class _Keys(tuple[Any, ...]):
    """Compares as a dict's sorted keys, and remembers their own order for rebuilding it."""

    order: tuple[Any, ...]


def _flatten_dict(mapping: dict[Any, Any]) -> tuple[list[Any], _Keys]:
    keys = _Keys(_keys(mapping))
    keys.order = tuple(mapping)
    return [mapping[key] for key in keys], keys


def _unflatten_dict(keys: _Keys, values: Sequence[Any]) -> dict[Any, Any]:
    mapping = dict.fromkeys(keys.order)
    mapping.update(zip(keys, values, strict=True))
    return mapping


def _flatten_defaultdict(mapping: defaultdict[Any, Any]) -> tuple[list[Any], Hashable]:
    values, keys = _flatten_dict(mapping)
    return values, (mapping.default_factory, keys)


_NAMED_TUPLE: tuple[_Flatten, _Unflatten] = (lambda t: (t, type(t)), lambda cls, xs: cls(*xs))
_NODES: dict[type, tuple[_Flatten, _Unflatten]] = {
    type(None): (lambda _: ((), None), lambda _, xs: None),
    tuple: (lambda t: (t, None), lambda _, xs: tuple(xs)),
    list: (lambda t: (t, None), lambda _, xs: list(xs)),
    dict: (_flatten_dict, _unflatten_dict),
    defaultdict: (_flatten_defaultdict, lambda a, xs: defaultdict(a[0], _unflatten_dict(a[1], xs))),
    OrderedDict: (
        lambda d: (d.values(), tuple(d)),
        lambda keys, xs: OrderedDict(zip(keys, xs, strict=True)),
    ),
}


def register_pytree_node(
    nodetype: type[_T],
    flatten_func: Callable[[_T], tuple[Iterable[Any], Hashable]],
    unflatten_func: Callable[[Any, Sequence[Any]], _T],
) -> None:
    """Makes a class a container, which the transforms and the tree functions look into.

    Args:
        nodetype: The class. Its subclasses are not included.
        flatten_func: A function from an instance to its children and `aux`, which is anything else
            that it holds. `aux` must be hashable, since the cache of `jit` is keyed on it.
        unflatten_func: `unflatten_func(aux, children)` makes an instance again.

    Raises:
        ValueError: If the class is already registered.
    """
    if nodetype in _NODES:
        raise ValueError(f"register_pytree_node: {nodetype.__name__} is already registered")
    _NODES[nodetype] = (flatten_func, unflatten_func)


def _node(cls: type) -> tuple[_Flatten, _Unflatten] | None:
    node = _NODES.get(cls)
    if node is None and issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _NAMED_TUPLE
    return node


def children_of(value: Any) -> list[Any] | None:
    """None for a leaf."""
    node = _node(type(value))
    return None if node is None else list(node[0](value)[0])


class TreeDef:
    """The structure of a pytree. Hashable, and equal for trees that differ only in their leaves."""

    __slots__ = ("_root", "num_leaves")

    # A leaf is None, and a container is (type, aux, children).
    def __init__(self, root: Any, num_leaves: int) -> None:
        self._root = root
        self.num_leaves = num_leaves

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TreeDef) and self._root == other._root

    def __hash__(self) -> int:
        return hash(self._root)

    def __repr__(self) -> str:
        return f"TreeDef({_show(self._root)})"


LEAF = TreeDef(None, 1)


def flat_tuple(count: int) -> TreeDef:
    """The structure of a tuple of leaves."""
    return TreeDef((tuple, None, (None,) * count), count)


def _show(root: Any) -> str:
    if root is None:
        return "*"
    cls, aux, children = root
    if cls is type(None):
        return "None"
    parts = [_show(child) for child in children[:8]]
    if cls in (dict, OrderedDict):
        parts = [f"{key!r}: {part}" for key, part in zip(aux, parts, strict=False)]
    return f"{cls.__name__}({', '.join(parts)}{', ...' if len(children) > 8 else ''})"


def child_sizes(treedef: TreeDef) -> list[int]:
    """How many leaves each child of the root has."""
    return [len(_parent_types(child, None)) for child in treedef._root[2]]


def parent_types(treedef: TreeDef) -> list[type | None]:
    """For each leaf, the type of the container that holds it."""
    return _parent_types(treedef._root, None)


def _parent_types(node: Any, parent: type | None) -> list[type | None]:
    if node is None:
        return [parent]
    cls, _, children = node
    if not any(children):
        return [cls] * len(children)
    return [found for child in children for found in _parent_types(child, cls)]


def _outline(node: Any) -> Any:
    if node is None:
        return None
    cls, aux, children = node
    keys = aux[1] if cls is defaultdict else aux if cls in (dict, OrderedDict) else None
    kind = keys if keys is not None else list if cls is tuple else cls
    return kind, list(map(_outline, children) if any(children) else children)


def same_places(first: TreeDef, second: TreeDef) -> bool:
    """Whether their leaves pair off. Settings may differ, and a list is as good as a tuple."""
    return bool(_outline(first._root) == _outline(second._root))


def _describe(tree: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] | None) -> Any:
    node = None if type(tree) is Tensor else _node(type(tree))
    if node is None or (is_leaf is not None and is_leaf(tree)):
        leaves.append(tree)
        return None
    children, aux = node[0](tree)
    children = tuple(children)
    if all_tensors(children):
        leaves += children
        return type(tree), aux, (None,) * len(children)
    return type(tree), aux, tuple([_describe(child, leaves, is_leaf) for child in children])


def _build(root: Any, leaves: Iterator[Any]) -> Any:
    if root is None:
        return next(leaves)
    cls, aux, children = root
    if any(children):
        parts = [_build(child, leaves) for child in children]
    else:
        parts = list(islice(leaves, len(children)))
    return _NODES.get(cls, _NAMED_TUPLE)[1](aux, parts)


@_docs
def tree_flatten(
    tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> tuple[list[Any], TreeDef]:
    """Takes a pytree apart. The items of a dict come in the order of their sorted keys.

    Returns:
        A list of the leaves, and the structure, which `tree_unflatten` takes.

    Examples:
        >>> leaves, structure = ft.tree_flatten({"b": [2, 3], "a": 1})
        >>> leaves
        [1, 2, 3]
        >>> ft.tree_unflatten(structure, "xyz")
        {'b': ['y', 'z'], 'a': 'x'}
    """
    leaves: list[Any] = []
    root = _describe(tree, leaves, is_leaf)
    return leaves, TreeDef(root, len(leaves))


def tree_unflatten(treedef: TreeDef, leaves: Iterable[Any]) -> Any:
    """Puts a pytree together.

    Args:
        treedef: The structure, from `tree_flatten`.
        leaves: A value for each leaf, in the order of `tree_flatten`.

    Returns:
        The new tree.

    Raises:
        ValueError: If there are too many or too few leaves.
    """
    leaves = list(leaves)
    if len(leaves) != treedef.num_leaves:
        raise ValueError(
            f"tree_unflatten: {treedef} has {treedef.num_leaves} leaves, got {len(leaves)}"
        )
    return _build(treedef._root, iter(leaves))


@_docs
def tree_leaves(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    """Lists the leaves of a pytree.

    Returns:
        The leaves, in the order of `tree_flatten`.
    """
    return tree_flatten(tree, is_leaf)[0]


def _subtrees(op: str, root: Any, tree: Any, settings: bool) -> Iterator[Any]:
    if root is None:
        yield tree
        return
    cls, aux, described = root
    if type(tree) is cls:
        children, other = _NODES.get(cls, _NAMED_TUPLE)[0](tree)
        children = list(children)
        matches = other == aux
        if not matches and hasattr(cls, "_first_difference"):
            if place := cls._first_difference(aux, other, settings and _holds_weights(children)):
                raise ValueError(
                    f"{op}: the two trees have other settings or attributes at {place}"
                )
            matches = True
        if matches and len(children) == len(described):
            for part, child in zip(described, children, strict=True):
                yield from _subtrees(op, part, child, settings)
            return
    found = _show(_describe(tree, [], None))
    detail = ", with other settings or attributes" if found == _show(root) else ""
    raise ValueError(f"{op}: expected the structure {_show(root)}, got {found}{detail}")


def _holds_weights(leaves: list[Any]) -> bool:
    return any(getattr(leaf, "_is_weight", False) for leaf in leaves) or not any(
        map(_is_parameter, leaves)
    )


def _is_parameter(leaf: Any) -> bool:
    return hasattr(type(leaf), "_in_place_of")


def flatten_up_to(op: str, treedef: TreeDef, tree: Any, settings: bool = True) -> list[Any]:
    """What `tree` has in the place of each leaf of `treedef`.

    Two models must have the same `settings`. Gradients need not, since they are older or newer.
    """
    return list(_subtrees(op, treedef._root, tree, settings))


def broadcast_prefix(op: str, prefix: Any, tree: Any) -> list[Any]:
    """For each leaf of `tree`, the leaf of `prefix` above it. None counts as a leaf of `prefix`."""
    if type(prefix) is int:
        return [prefix] * len(tree_leaves(tree))
    values, treedef = tree_flatten(prefix, lambda x: x is None)
    parts = flatten_up_to(op, treedef, tree)
    return [value for value, part in zip(values, parts, strict=True) for _ in tree_leaves(part)]


@_docs
def tree_map(
    f: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: Callable[[Any], bool] | None = None,
) -> Any:
    """Applies a function to each leaf of a pytree.

    Args:
        f: A function of a leaf of `tree`, and of what each of the other trees has in its place.
        *rest: Further trees, which have the structure of `tree` down to its leaves.

    Returns:
        A new tree of the same structure, with the results as its leaves.

    Raises:
        ValueError: If the structures differ.

    Examples:
        >>> ft.tree_map(lambda x, y: x + y, {"a": 1, "b": [2]}, {"a": 10, "b": [20]})
        {'a': 11, 'b': [22]}
    """
    leaves, treedef = tree_flatten(tree, is_leaf)
    settings = bool(rest) and _holds_weights(leaves)
    others = [flatten_up_to("tree_map", treedef, other, settings) for other in rest]
    results: list[Any] = []
    first: dict[tuple[int, ...], int] = {}
    for i, xs in enumerate(zip(leaves, *others, strict=True)):
        # A weight that several models share stays one.
        place = first.setdefault(tuple(map(id, xs)), i) if _is_parameter(xs[0]) else i
        if place < i:
            results[place] = xs[0]._in_place_of(results[place], xs[0].requires_grad)
        results.append(f(*xs) if place == i else results[place])
    return tree_unflatten(treedef, results)
