"""What all optimisers share: parameter groups, state on the device, and state dicts."""

from collections.abc import Iterable, Iterator, Mapping, Set
from functools import partial
from types import MappingProxyType
from typing import Any

from .. import _native
from .._array._creation import full_like, zeros
from .._array._dtypes import float64, int64, isdtype, widen
from .._array._elementwise import where
from .._native import DType, Tensor
from .._state import Stateful, _shards, is_trained
from .._transforms import cond
from ._groups import Option, ParamGroup, as_numbers
from ._pairing import gradients_by_parameter
from ._slots import Slots, WorkingState, in_place_of, loaded_slots, new_slots

Parameters = Iterable[Tensor] | Iterable[Mapping[str, Any]]
Options = Mapping[str, Any]
# How many of its group's steps a parameter has skipped, and its slots. The count is absent until
# it first skips one, so that the parameters of an ordinary model share their scalars.
_State = tuple[Tensor, Slots]
_DEFINE_UPDATE = "a subclass of Optimizer must define update(self, param, grad, state, options)"


def not_negative(cls: type, options: Options, *names: str) -> None:
    for name in names:
        if not options[name] >= 0:
            raise ValueError(f"{cls.__name__}: {name} must not be negative, got {options[name]}")


class Optimizer(Stateful):
    """The base class of the optimisers. A subclass defines `update`, and usually `init_state`.

    It then has groups, state dicts and loss scaling, and works under `jit`. An optimiser is a
    pytree of its parameters, their state and the rates.

    Args:
        params: The tensors to train, or groups of them.
        defaults: The options of each group that does not give its own. One must be "lr". If
            "maximize" is true, gradients are negated.

    Attributes:
        param_groups: A dict of "params" and options for each group. Assigning to an option reaches
            a step that is already jitted.

    Examples:
        >>> class Signum(ft.optim.Optimizer):
        ...     def __init__(self, params, lr=1e-3, beta=0.9):
        ...         super().__init__(params, {"lr": lr, "beta": beta})
        ...     def init_state(self, param, options):
        ...         return {"mean": ft.zeros_like(param)}
        ...     def update(self, param, grad, state, options):
        ...         state["mean"] += (1 - options["beta"]) * (grad - state["mean"])
        ...         return param - options["lr"] * ft.sign(state["mean"])
        >>> weights = [ft.asarray([1.0, 2.0])]
        >>> Signum(weights, lr=0.5).step(weights, [ft.asarray([3.0, -3.0])])
        >>> weights[0]
        Tensor([0.5, 2.5], dtype=float32)
    """

    _needs_whole_parameters = False  # Its rule is not elementwise.

    def __init__(self, params: Parameters, defaults: Mapping[str, Any]) -> None:
        if type(self).update is Optimizer.update and type(self).step is Optimizer.step:
            raise NotImplementedError(f"{type(self).__name__}: {_DEFINE_UPDATE}")
        self.defaults = dict(defaults)
        self.param_groups: list[ParamGroup] = []
        self._steps: list[Tensor] = []
        # None for a parameter that has been frozen ever since it was added.
        self._states: list[list[_State | None]] = []
        if isinstance(params, Tensor | Stateful | Mapping | Set):
            raise TypeError(
                f"{type(self).__name__}: pass model.parameters(), "
                f"or a list of tensors or of groups, got a {type(params).__name__}"
            )
        items: list[Any] = list(params)
        for group in items if items and isinstance(items[0], Mapping) else [{"params": items}]:
            self.add_param_group(group)

    @classmethod
    def check_options(cls, options: Options) -> None:
        """Override this class method to raise for options that are out of range.

        Args:
            options: A group's entries, with Python numbers.
        """

    def init_state(self, param: Tensor, options: Options) -> dict[str, Tensor]:
        """Override this to keep tensors for each parameter.

        Args:
            param: The parameter, as float32 if it has 16 bits.
            options: Its group's entries.

        Returns:
            The values before the first step, under their keys in the state dict. They may have any
                shape and dtype.
        """
        return {}

    def prepare(self, options: Options) -> dict[str, Any]:
        """Override this to work out scalars once a step, rather than for each parameter.

        Args:
            options: As for `update`.

        Returns:
            Further entries for the options of `update`.
        """
        return {}

    def update(self, param: Tensor, grad: Tensor, state: Slots, options: Options) -> Tensor:
        """Override this to give the rule for one parameter. `step` calls it.

        It must change nothing but `state`. To work under `jit`, it branches on tensors by `where`.

        Args:
            param: A copy of the parameter, as float32 if it has 16 bits.
            grad: Its gradient, in the same dtype.
            state: What `init_state` returned, as the last step left it. Assign to its entries.
            options: The group's entries, and "step", which counts this parameter's steps from 1.
                "step", "lr" and any option that has changed are scalar tensors of `param`'s dtype.

        Returns:
            The parameter's new value.
        """
        raise NotImplementedError(f"{type(self).__name__}: {_DEFINE_UPDATE}")

    def _new_slots(self, p: Tensor, options: Options) -> Slots:
        # At least float32: in 16 bits a small gradient's square is zero, and 0.999 * v is v.
        return new_slots(type(self).__name__, self.init_state(Tensor(widen(p)), options))

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Adds parameters with options of their own. Their step count starts at zero.

        Args:
            param_group: A dict of "params", and of the options that differ from the defaults.

        Raises:
            TypeError: If the parameters are a set, or are not real floating-point tensors.
            ValueError: If there is none, one is listed twice, or an option is out of range.
        """
        op = type(self).__name__
        group = {**self.defaults, **param_group}
        given = group.get("params", ())
        if isinstance(given, Set):
            raise TypeError(
                f"{op}: the order of a set changes between runs, and a saved state would go to "
                "the wrong parameters; pass a list"
            )
        params = [given] if isinstance(given, Tensor) else list(given)
        if not params:
            raise ValueError(
                f"{op}: got no parameters; pass model.parameters() or a list of tensors"
            )
        seen = {id(p) for known in self.param_groups for p in known["params"]}
        for p in params:
            if not isinstance(p, Tensor) or not isdtype(p.dtype, "real floating"):
                what = f"a tensor of {p.dtype}" if isinstance(p, Tensor) else type(p).__name__
                raise TypeError(f"{op}: parameters must be real floating-point tensors, got {what}")
            if id(p) in seen:
                raise ValueError(f"{op}: a parameter of shape {p.shape} is listed twice")
            seen.add(id(p))
        if "lr" not in group:
            raise ValueError(f'{op}: the options have no "lr"; put it in the defaults')
        group.update({name: as_numbers(group[name]) for name in self.defaults}, params=params)
        not_negative(type(self), group, "lr")
        self.check_options(group)
        added = ParamGroup(group, self.defaults, self.check_options)
        count = zeros((), dtype=int64, device=params[0].device)
        states = [
            (_native.absent_like(count), self._new_slots(p, group)) if is_trained(p) else None
            for p in params
        ]
        for p in params:
            _native.set_weight(p, True)
        self.param_groups.append(added)
        self._steps.append(count)
        self._states.append(states)

    def step(self, model: Any, grads: Any) -> None:
        """Updates the parameters in place: all of them, or on an error none.

        A parameter that is frozen, or that the loss did not use, is skipped.

        Args:
            model: The module or other pytree that holds the parameters.
            grads: Its gradient, as `ft.grad` returns it.

        Raises:
            ValueError: If `grads` has another structure or shapes, `model` lacks one of the
                parameters, or the model was moved or widened after the optimiser was made.
            TypeError: If `grads` holds weights instead of gradients.
        """
        self._step(model, grads, None)

    def _step_if(self, finite: Tensor, model: Any, grads: Any) -> None:
        """For `GradScaler`. A subclass's own `step` may write anywhere, so it is skipped whole."""
        if type(self).step is Optimizer.step:
            self._step(model, grads, finite)
        elif finite._abstract:
            cond(finite, lambda: self.step(model, grads), lambda: None)
        elif finite:
            self.step(model, grads)

    def _step(self, model: Any, grads: Any, only_if: Tensor | None) -> None:
        gradients, others = gradients_by_parameter(f"{type(self).__name__}.step", model, grads)
        sizes = [len(g["params"]) if isinstance(g, ParamGroup) else None for g in self.param_groups]
        if sizes != list(map(len, self._states)):
            raise ValueError(
                f"{type(self).__name__}.step: groups or their parameters were added, removed or "
                "replaced by hand; use add_param_group, or make a new optimiser"
            )
        held = [p for group in self.param_groups for p in group["params"]]
        if self._needs_whole_parameters:
            op = f"{type(self).__name__}.step"
            if _shards.sharding.slices_in(op, model).keys() & map(id, held):
                raise ValueError(
                    f"{op}: a parameter is one rank's slice, but this rule needs the whole of it; "
                    "give sharded parameters to an elementwise optimiser, such as AdamW"
                )
        _native.exclusively(held, partial(self._commit, gradients, others, only_if))

    def _commit(
        self, gradients: dict[int, Tensor], others: list[Tensor], only_if: Tensor | None
    ) -> None:
        olds, news = [], []
        for group, count, states in zip(self.param_groups, self._steps, self._states, strict=True):
            # Selected one by one, so that each selection fuses with its update.
            for old, new in self._group_changes(group, count, states, gradients):
                olds.append(old)
                news.append(new if only_if is None else where(only_if, new, old))
        # Evaluated first: a step that raises (a bad label, no memory) must leave the weights whole.
        # The model's buffers go along, or they would keep every step's activations alive.
        _native.assign_all(olds, _native.compute_step(olds, news, others))

    def _group_changes(
        self,
        group: ParamGroup,
        count: Tensor,
        states: list[_State | None],
        gradients: dict[int, Tensor],
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Each tensor that the step changes, with its new value."""
        op, step, lr = type(self).__name__, count + 1, group["lr"]
        self.check_options(group.for_checking())
        shared: dict[DType, Options] = {}
        yield count, step
        for i, p in enumerate(group["params"]):
            grad, state = self._gradient(p, lr, gradients), states[i]
            if grad is None:
                if state:
                    yield state[0], state[0] + 1
                continue
            if grad._is_weight:
                raise TypeError(
                    f"{op}.step: got weights as gradients; pass what ft.grad "
                    "returned, or start a sum with ft.tree_map(ft.zeros_like, model)"
                )
            initial = partial(self._initial_slots, p, group)
            if state is None:
                state = states[i] = Tensor(count), initial()
            skipped, slots = state
            self._check_precision(p, group, slots)
            wide = Tensor(widen(p))
            dtype = wide.dtype
            if skipped._absent and dtype not in shared:
                shared[dtype] = self._options(group, step, dtype)
            options = (
                shared[dtype] if skipped._absent else self._options(group, step - skipped, dtype)
            )
            grad, working = grad.astype(dtype), WorkingState(slots, initial)
            new = self.update(wide, -grad if options.get("maximize") else grad, working, options)
            yield p, in_place_of(p, new, op, "the new parameter")
            yield from working.changes(op)

    def _initial_slots(self, p: Tensor, group: ParamGroup) -> Slots:
        return self._new_slots(p, group.for_rule(widen(p).dtype))

    def _options(self, group: ParamGroup, step: Tensor, dtype: DType) -> Options:
        options = group.for_rule(dtype) | {"step": Option(step.astype(dtype))}
        return MappingProxyType(options | self.prepare(options))

    def _gradient(self, p: Tensor, lr: Tensor, gradients: dict[int, Tensor]) -> Tensor | None:
        """None if the parameter is to be skipped."""
        op, grad = f"{type(self).__name__}.step", gradients.get(id(p))
        if grad is None:
            raise ValueError(
                f"{op}: the model lacks one of the optimiser's parameters (shape {p.shape}); "
                "pass the model that it was made for"
            )
        if p.device != lr.device:
            raise ValueError(
                f"{op}: a parameter is on {p.device} but its group's state is on {lr.device}; "
                "move the model before making the optimiser, with one group for each device"
            )
        if not is_trained(p) or grad._absent:
            return None
        # Clipping and unscaling pass over such a gradient.
        if not is_trained(grad):
            raise ValueError(
                f"{op}: a parameter of shape {p.shape} is trained, but its gradient was made for "
                "a frozen one; after thawing it, differentiate again and start a new sum"
            )
        return grad

    def _check_precision(self, p: Tensor, group: ParamGroup, slots: Slots) -> None:
        if p.dtype is not float64 or all(x.dtype is float64 for x in slots.values()):
            return
        initial = self._initial_slots(p, group)
        if any(x.dtype != initial.get(name, x).dtype for name, x in slots.items()):
            raise ValueError(
                f"{type(self).__name__}.step: a parameter is now {p.dtype}, and its state "
                "has less precision; convert the model before making the optimiser"
            )

    def state_dict(self) -> dict[str, Any]:
        """Takes a snapshot of the options and state.

        Returns:
            A dict in PyTorch's layout, with "state" by parameter number, and "param_groups".
        """
        state: dict[int, dict[str, Tensor]] = {}
        groups: list[dict[str, Any]] = []
        for group, step, states in zip(self.param_groups, self._steps, self._states, strict=True):
            first = sum(len(saved["params"]) for saved in groups)
            numbers = list(range(first, first + len(states)))
            for number, p, own in zip(numbers, group["params"], states, strict=True):
                if own is not None:
                    slots = self._initial_slots(p, group) | own[1]
                    copies = {name: _native.view_of(x, x, True) for name, x in slots.items()}
                    state[number] = {"step": step - own[0], **copies}
            groups.append({**group.for_saving(), "params": numbers})
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores options and state. On an error nothing changes.

        Args:
            state_dict: What `state_dict` returned, here or in PyTorch.

        Raises:
            ValueError: If it is for other parameters, or for an optimiser that keeps other state.
        """
        op = f"{type(self).__name__}.load_state_dict"
        if missing := {"state", "param_groups"} - set(state_dict):
            raise ValueError(f"{op}: this is no optimiser's state; it lacks {sorted(missing)}")
        saved_groups = state_dict["param_groups"]
        sizes, saved_sizes = (
            [len(g["params"]) for g in gs] for gs in (self.param_groups, saved_groups)
        )
        if sizes != saved_sizes:
            raise ValueError(
                f"{op}: the saved groups have {saved_sizes} parameters, but these have {sizes}"
            )
        saved_state = {int(number): entry for number, entry in state_dict["state"].items()}
        options, loaded = [], []
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            # PyTorch's and JSON's lists of betas stand for tuples.
            options.append(
                {
                    k: as_numbers(tuple(v) if isinstance(v, list) else v)
                    if k in self.defaults
                    else v
                    for k, v in saved.items()
                    if k != "params"
                }
            )
            merged = group.for_checking() | options[-1]
            loaded.append(
                [
                    self._loaded(f"{op}: parameter {n}", saved_state.get(n, {}), p, group, merged)
                    for n, p in zip(saved["params"], group["params"], strict=True)
                ]
            )
            self.check_options(merged)
        changes: list[tuple[Tensor, Tensor]] = []
        for count, states, entries in zip(self._steps, self._states, loaded, strict=True):
            most = max(steps for steps, _ in entries)
            changes.append((count, full_like(count, most)))
            for i, (steps, values) in enumerate(entries):
                if states[i] is None and steps:
                    states[i] = _native.absent_like(count), {}
                if state := states[i]:
                    missed = most - steps
                    skipped = full_like(count, missed) if missed else _native.absent_like(count)
                    changes.append((state[0], skipped))
                    changes += [(state[1].setdefault(k, Tensor(x)), x) for k, x in values.items()]
                    for name in state[1].keys() - values.keys():
                        del state[1][name]
        _native.assign_all([old for old, _ in changes], [new for _, new in changes])
        for group, known in zip(self.param_groups, options, strict=True):
            group.restore(known)

    def _loaded(
        self, what: str, entry: Mapping[str, Any], p: Tensor, group: ParamGroup, saved: Options
    ) -> tuple[int, Slots]:
        needed = self._new_slots(p, saved)
        # A slot outlasts the option that called for it, as a momentum that was later set to 0.
        return loaded_slots(what, entry, self._initial_slots(p, group) | needed, needed)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.defaults.items())
        return f"{type(self).__name__}({options})"
