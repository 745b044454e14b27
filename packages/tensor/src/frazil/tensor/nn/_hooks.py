"""Calling a module: its `forward`, and the hooks before and after that.

A module's hooks are tuples among its attributes, replaced at each change. So `jit` notices one as
it does any other setting, and `grad` hands its function the module itself, which the
hooks may know by its identity.
"""

from collections.abc import Callable
from typing import Any

from .._docs import shared_docs
from .._state import Stateful
from .._state._objects import Attachments

_BEFORE, _AFTER = "_forward_pre_hooks", "_forward_hooks"
_Function = Callable[..., Any]
# Its number among the module's hooks, the function, `with_kwargs` and `always_call`.
_Hook = tuple[int, Callable[..., Any], bool, bool]

_docs = shared_docs("""
    Args:
        prepend: Whether it comes before the hooks that there are, instead of after them.

    Returns:
        A handle, whose `remove()` takes the hook away.

    Raises:
        TypeError: If `hook` cannot be called.
""")


class RemovableHandle:
    """What registering a hook returns. In a `with` statement, it removes the hook at the end."""

    _place: tuple["Hooked", str, int] | None = None

    def remove(self) -> None:
        """Takes the hook away, unless that has been done."""
        if self._place is not None:
            module, name, number = self._place
            self._place = None
            setattr(module, name, Attachments(h for h in getattr(module, name) if h[0] != number))
            if not getattr(module, name):
                delattr(module, name)

    def __enter__(self) -> "RemovableHandle":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Hooked(Stateful):
    """The base of `Module`."""

    _forward_pre_hooks: tuple[_Hook, ...] = ()
    _forward_hooks: tuple[_Hook, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls `forward`, which a subclass must define, and any hooks around it.

        Args:
            *args: Its arguments.
            **kwargs: Its keyword arguments.

        Returns:
            Its result.
        """
        forward = getattr(self, "forward", None)
        if forward is None:
            raise NotImplementedError(f"{type(self).__name__} has no forward method to call")
        if not (self._forward_pre_hooks or self._forward_hooks):
            return forward(*args, **kwargs)
        return self._call_hooked(forward, self._call_before, self._call_after, args, kwargs)

    def _call_hooked(
        self, forward: _Function, before: _Function, after: _Function, args: Any, kwargs: Any
    ) -> Any:
        """`before` and `after` each run one hook."""
        result, waiting = None, None
        try:
            for hook in self._forward_pre_hooks:
                args, kwargs = before(hook, args, kwargs)
            result = forward(*args, **kwargs)
            waiting = list(self._forward_hooks)
            while waiting:
                result = after(waiting.pop(0), args, kwargs, result)
        except Exception:
            for hook in self._forward_hooks if waiting is None else waiting:
                if hook[3]:
                    after(hook, args, kwargs, result)
            raise
        return result

    def _call_before(self, hook: _Hook, args: tuple[Any, ...], kwargs: Any) -> tuple[Any, Any]:
        _, function, with_kwargs, _ = hook
        found = function(self, args, kwargs) if with_kwargs else function(self, args)
        if found is None:
            return args, kwargs
        if not with_kwargs:
            return found if isinstance(found, tuple) else (found,), kwargs
        if not isinstance(found, tuple) or len(found) != 2:
            raise TypeError(
                f"{type(self).__name__}: a forward pre-hook with_kwargs must return None or "
                f"(args, kwargs), got {type(found).__name__}"
            )
        return found

    def _call_after(self, hook: _Hook, args: tuple[Any, ...], kwargs: Any, result: Any) -> Any:
        _, function, with_kwargs, _ = hook
        found = (
            function(self, args, kwargs, result) if with_kwargs else function(self, args, result)
        )
        return result if found is None else found

    def _add_hook(
        self, name: str, function: Any, prepend: bool, with_kwargs: bool, always_call: bool
    ) -> RemovableHandle:
        if not callable(function):
            raise TypeError(f"a hook must be a function, got {type(function).__name__}")
        hooks = getattr(self, name)
        # Numbers come again, so that the same hooks as before need no new trace.
        number = max((hook[0] for hook in hooks), default=0) + 1
        new = (number, function, bool(with_kwargs), bool(always_call))
        setattr(self, name, Attachments((new, *hooks) if prepend else (*hooks, new)))
        handle = RemovableHandle()
        handle._place = self, name, number
        return handle

    @_docs
    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Has a function called before each `forward`, which may replace the arguments.

        Args:
            hook: `hook(module, args)` returns None, or new arguments: a tuple, or a single one.
            with_kwargs: Whether it is `hook(module, args, kwargs)`, and returns None or a new pair.
        """
        return self._add_hook(_BEFORE, hook, prepend, with_kwargs, False)

    @_docs
    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Has a function called after each `forward`, which may replace the result.

        Args:
            hook: `hook(module, args, output)` returns None, or a new output.
            with_kwargs: Whether it is `hook(module, args, kwargs, output)`.
            always_call: Whether it is also called after an error, with None for a missing output.

        Examples:
            >>> layer, seen = ft.nn.ReLU(), []
            >>> with layer.register_forward_hook(lambda module, args, output: seen.append(output)):
            ...     _ = layer(ft.asarray([-1.0, 2.0]))
            >>> seen[0].tolist()
            [0.0, 2.0]
        """
        return self._add_hook(_AFTER, hook, prepend, with_kwargs, always_call)
