"""Finds the layers and parameters that a model holds without having registered them."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._native import Tensor
from .._state import Parameter, Stateful
from .._state._objects import ATOMS, Attachments, attributes_of, class_members, find
from ._hooks import RemovableHandle


def check_registered(
    modules: Mapping[str, Any], parameters: Iterable[Tensor], module_type: Any
) -> None:
    """Refuses layers that only a container or function holds: they would silently not train.

    `modules` has those of a model by dotted name, and the model itself under "".
    """
    model, known = modules[""], set(map(id, (*modules.values(), *parameters)))

    def is_lost(x: Any) -> bool:
        if id(x) in known or not isinstance(x, (Parameter, module_type)):
            return False
        # A layer may refer to the model that it is part of.
        return isinstance(x, Parameter) or not any(part is model for part in x.modules())

    for path, module in modules.items():
        for name, value in (class_members(type(module)) | attributes_of(module)).items():
            # Hooks are no part of a model, and may well lead to another.
            if type(value) in ATOMS or id(value) in known or type(value) is Attachments:
                continue
            found = find(value, (Parameter, Stateful, RemovableHandle), depth="glimpses")
            if not any(map(is_lost, found)):
                continue
            place = ".".join(filter(None, (type(model).__name__, path, name)))
            if isinstance(value, (module_type, Parameter)):
                raise TypeError(
                    f"{place} belongs to the class, and would be neither trained nor saved; "
                    "assign it in __init__"
                )
            if callable(value):
                raise TypeError(
                    f"{place} is a function that holds a module or parameter, which would be "
                    "neither trained nor saved; store that as an attribute too"
                )
            raise TypeError(
                f"{place} is a plain {type(value).__name__} of modules or parameters, "
                "which would be neither trained nor saved; "
                "use nn.ModuleList, ModuleDict, ParameterList or ParameterDict"
            )
