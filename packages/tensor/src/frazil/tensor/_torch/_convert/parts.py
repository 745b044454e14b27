"""Takes a PyTorch module apart into the attributes of a converted one, and builds it again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..._native import Tensor
from ..._state import Parameter
from ...nn import Module
from .copying import are_same
from .sharing import RECORD

_STORES = ("_parameters", "_buffers", "_modules")
_BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"training"}
_HOOKS = frozenset(name for name in _BOOKKEEPING if name.endswith("hooks") or "hooks_" in name)
_OWN = ("_torch_hidden", "_torch_stores", "_persistent")
_RESERVED = frozenset({*dir(Module), *_BOOKKEEPING, *_OWN, "_torch_class", "forward"}) - {
    "training"
}
# These only make the original faster, and refer to its memory.
_DROPPED = frozenset({"_compiled_call_impl", "_flat_weights", "_flat_weight_refs"})


class Parts(NamedTuple):
    """All that one module holds."""

    shown: dict[str, Any]  # Its parameters, buffers, children and plain attributes.
    hidden: dict[str, Any]  # PyTorch's hooks, and attributes that a module of ours would misread.
    stores: dict[str, str]  # Where PyTorch keeps those for which the value does not tell.
    persistent: frozenset[str]

    def mapped(self, function: Callable[[dict[str, Any]], dict[str, Any]]) -> "Parts":
        return self._replace(shown=function(self.shown), hidden=function(self.hidden))

    def is_same(self, other: "Parts") -> bool:
        return self[2:] == other[2:] and all(map(are_same, self[:2], other[:2]))

    def as_attributes(self) -> dict[str, Any]:
        extra = dict(zip(_OWN, self[1:], strict=True))
        return self.shown | {name: value for name, value in extra.items() if value}

    @staticmethod
    def from_attributes(attributes: dict[str, Any]) -> "Parts":
        shown = {k: x for k, x in attributes.items() if k not in _RESERVED}
        hidden, stores = (attributes.get(name, {}) for name in _OWN[:2])
        return Parts(shown, hidden, stores, attributes.get("_persistent", frozenset()))


def parts_of(module: torch.nn.Module) -> Parts:
    own = vars(module)
    shown, hidden, stores = {}, {}, {}
    transient = own["_non_persistent_buffers_set"]
    for store in _STORES:
        for name, value in own[store].items():
            if name in _RESERVED:
                raise TypeError(
                    f"from_torch: {type(module).__name__}.{name} has a name that nn.Module uses "
                    "itself; rename it"
                )
            shown[name] = value
            if value is None or name in transient:
                stores[name] = store
    for name, value in own.items():
        if name in _BOOKKEEPING:
            if value and name in _HOOKS:
                hidden[name] = value
        elif name not in _DROPPED and value is not _do_nothing:
            is_member = isinstance(value, torch.nn.Module | torch.nn.Parameter)
            is_hidden = is_member or name in _RESERVED or name == RECORD
            (hidden if is_hidden else shown)[name] = value
    return Parts(shown, hidden, stores, frozenset(own["_buffers"].keys() - transient))


def _do_nothing() -> None:
    pass


def fill_module(module: torch.nn.Module, ours: Parts, theirs: Parts) -> None:
    """Gives a module that is still empty the parts `theirs`, which were made from `ours`."""
    own = vars(module)
    own.update(theirs.hidden)
    for name, value in ours.shown.items():
        if isinstance(value, Parameter | Module):
            store = "_parameters" if isinstance(value, Parameter) else "_modules"
        elif value is None or isinstance(value, Tensor):
            store = "_buffers" if name in ours.persistent else ours.stores.get(name, "")
        else:
            store = ""
        (own[store] if store else own)[name] = theirs.shown[name]
    own["_non_persistent_buffers_set"].update(own["_buffers"].keys() - ours.persistent)
    if isinstance(module, torch.nn.RNNBase):
        # With these it lists its weights again before it runs, and does not pack them for cuDNN.
        count = len(own["_flat_weights_names"])
        own.update(_flat_weights=[], _flat_weight_refs=[_do_nothing] * count)
        own["flatten_parameters"] = _do_nothing
