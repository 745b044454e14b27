"""A group of parameters with its options.

`jit` traces again for each value of a Python number that it reads. So the rate is kept in a tensor,
and so is any other option from the time that it first changes.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from numbers import Integral, Real
from typing import Any, Self

from .. import _native
from .._array._creation import asarray
from .._array._dtypes import float64
from .._native import DType, Tensor

# These are always tensors. The second is explained at `ALMOST_ZERO`.
_RATES = ("lr", "withheld_lr")


class Option(Tensor):
    """A scalar as an update rule gets it, which behaves as the Python number in PyTorch does.

    An option of 0 stays a Python number, so `if options["momentum"]:` works under `jit`. And
    `lr *= 2` makes a new value, which the next parameter does not see.
    """

    def __bool__(self) -> bool:
        return True


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Option, f"__i{_name}__", getattr(Tensor, f"__{_name}__"))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.ndim and value.dtype.kind == "f"


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _parts(value: Any) -> tuple[Any, ...]:
    return value if type(value) is tuple else (value,)


def _has_scalar(value: Any) -> bool:
    return any(map(_is_scalar, _parts(value)))


def _map_scalars(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Applies it to a scalar tensor, or to those in a tuple such as "betas"."""
    if type(value) is tuple:
        return tuple(function(x) if _is_scalar(x) else x for x in value)
    return function(value) if _is_scalar(value) else value


def as_numbers(value: Any) -> Any:
    return _map_scalars(Tensor.item, value)


def _needs_tensor(old: Any, new: Any) -> bool:
    if not _is_number(new):
        return _is_scalar(new)
    changes = _is_scalar(old) or (_is_number(old) and not isinstance(new, Integral) and new != old)
    return bool(changes and new != 0)


class ParamGroup(dict[str, Any]):
    """Reading an option that is kept in a tensor copies it, and setting it writes to the tensor."""

    def __init__(
        self,
        entries: Mapping[str, Any],
        options: Iterable[str],
        check: Callable[[Mapping[str, Any]], None],
    ) -> None:
        super().__init__(entries)
        self._check = check
        # The options. Of one that is now a tensor, the last number that it was checked with.
        self._numbers = {name: entries[name] for name in (*options, "lr")}
        device = entries["params"][0].device
        for key in filter(entries.__contains__, _RATES):
            super().__setitem__(key, asarray(float(entries[key]), dtype=float64, device=device))

    def _stored(self, key: str) -> Any:
        return super().__getitem__(key)

    def __getitem__(self, key: str) -> Any:
        value = self._stored(key)
        if key not in self._numbers and key not in _RATES:
            return value
        return _map_scalars(lambda x: _native.view_of(x, x, True), value)

    def __setitem__(self, key: str, value: Any) -> None:
        if key in _RATES and key in self:
            self._stored(key).copy_(value)
        elif key in _RATES and "lr" in self:
            super().__setitem__(key, self._new_tensor(value))
        elif key in self and key in self._numbers:
            self._set_option(key, value)
        else:
            super().__setitem__(key, value)

    def _new_tensor(self, value: Any) -> Tensor:
        return asarray(value, dtype=float64, device=self._stored("lr").device, copy=True)

    def _set_option(self, key: str, value: Any) -> None:
        olds, several = _parts(self._stored(key)), type(self._stored(key)) is tuple
        if several and isinstance(value, list):
            value = tuple(value)
        news = _parts(value)
        if len(news) != len(olds) or not any(wanted := list(map(_needs_tensor, olds, news))):
            super().__setitem__(key, value)
            return

        def packed(parts: list[Any]) -> Any:
            return tuple(parts) if several else parts[0]

        known = _parts(self.for_checking()[key])
        numbers = packed([a if _is_scalar(b) else b for a, b in zip(known, news, strict=True)])
        self._check(self.for_checking() | {key: numbers})
        parts = []
        for old, new, as_tensor in zip(olds, news, wanted, strict=True):
            if not as_tensor:
                parts.append(old if _is_number(old) and old == new else new)
            elif _is_scalar(old):
                parts.append(old.copy_(new))
            else:
                parts.append(self._new_tensor(new))
        if any(a is not b for a, b in zip(parts, olds, strict=True)):
            self._numbers[key] = numbers
            super().__setitem__(key, packed(parts))

    def restore(self, saved: Mapping[str, Any]) -> None:
        """As `update`, but an option that is a Python number stays one."""
        for key, value in saved.items():
            if key in _RATES or _has_scalar(dict.get(self, key)):
                self[key] = value
            else:
                super().__setitem__(key, value)

    def for_checking(self) -> dict[str, Any]:
        """The entries, with no tensor as an option."""
        return {
            key: self._numbers[key] if key in self._numbers and _has_scalar(value) else value
            for key, value in dict.items(self)
        }

    def for_rule(self, dtype: DType) -> dict[str, Any]:
        """The entries, with each tensor among the options as an `Option` of that dtype."""
        return {
            key: _map_scalars(lambda x: Option(x.astype(dtype)), value)
            if key in self._numbers
            else value
            for key, value in dict.items(self)
        }

    def for_saving(self) -> dict[str, Any]:
        """The entries, with the options' current values as Python numbers."""
        options = {*self._numbers, *_RATES}
        return {key: as_numbers(x) if key in options else x for key, x in dict.items(self)}

    def __iter__(self) -> Iterator[str]:
        # With dict's own iterator, dict(group), copy and | would bypass __getitem__.
        return super().__iter__()

    def __ior__(self, other: Any) -> Self:  # type: ignore[override,misc]
        self.update(other)
        return self

    # dict's own methods bypass __getitem__ and __setitem__.
    get, items, values = Mapping.get, Mapping.items, Mapping.values  # type: ignore[assignment]
    update, setdefault = MutableMapping.update, MutableMapping.setdefault  # type: ignore[assignment]
