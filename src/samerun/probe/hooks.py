"""Patches torch so that an observer hears of module calls, backward passes and updates.

Nothing of ours may run inside a compiled region, where even an empty hook changes the results. So
only outermost calls are seen, and once `torch.compile` is in use the patch is lifted for their duration.
"""

import functools
import os
import threading
import weakref
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.data import dataloader

from samerun.errors import SamerunError
from samerun.probe import observing
from samerun.probe.observing import Call, wrap

schedulers: "weakref.WeakKeyDictionary[Any, None]" = weakref.WeakKeyDictionary()


class _Depth(threading.local):
    calls = 0
    backward = 0
    updates = 0


_depth = _Depth()
_plain_call = torch.nn.Module.__call__
compiling_in_use = False


def _tell(method: str, *args: Any) -> None:
    # What a CUDA graph captures is not run, and to wait for the GPU would break the capture.
    is_captured = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]
    if not (is_captured or observing.reported):
        observing.tell(method, *args)


def _forget() -> None:
    _depth.calls = _depth.backward = _depth.updates = 0


def install() -> None:
    if torch.__version__ < "2.3":  # Its own kind of string, which compares as a version.
        raise SystemExit(SamerunError("old-torch", f"samerun needs torch 2.3 or later, not {torch.__version__}."))
    os.register_at_fork(after_in_child=_forget)
    torch.nn.Module.__call__ = _observed_call  # type: ignore[method-assign]
    wrap(torch, "compile", _compile)
    wrap(torch.autograd, "_engine_run_backward", _backward)
    wrap(torch.optim.Optimizer, "__init__", _new_optimizer)
    wrap(torch.optim.Optimizer, "__setstate__", _new_optimizer)
    wrap(torch.amp.GradScaler, "scale", _scale)
    wrap(torch.amp.GradScaler, "step", _scaler_step)
    wrap(dataloader._BaseDataLoaderIter, "__next__", _next_batch)
    register_optimizer_step_pre_hook(lambda optimizer, *_: _untraced["before"](optimizer))
    register_optimizer_step_post_hook(lambda optimizer, *_: _untraced["after"](optimizer))
    torch.optim.lr_scheduler.LRScheduler.__setattr__ = _set_on_scheduler  # type: ignore[method-assign]


@functools.wraps(_plain_call)
def _observed_call(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling() or _depth.calls or _depth.backward:
        return _plain_call(self, *args, **kwargs)
    return _outermost(self, functools.partial(_plain_call, self), list(args), kwargs)


def _outermost(callee: object, call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if torch._C._are_functorch_transforms_active() or torch._C._get_tracing_state():
        return call(*args, **kwargs)
    _tell("call_begins", callee, args, kwargs)
    lifted = compiling_in_use and torch.nn.Module.__call__ is _observed_call
    if lifted:
        torch.nn.Module.__call__ = _plain_call  # type: ignore[method-assign]
    _depth.calls += 1
    result = None
    try:
        result = call(*args, **kwargs)
        return result
    finally:
        _depth.calls -= 1
        if lifted:
            torch.nn.Module.__call__ = _observed_call  # type: ignore[method-assign]
        _tell("call_ended", result)


def _compile(original: Call, model: Any = None, **options: Any) -> Any:
    global compiling_in_use
    if model is None:
        return functools.partial(torch.compile, **options)
    compiled = original(model, **options)
    if not compiling_in_use:
        compiling_in_use = True
        disable: Call = torch.compiler.disable
        _untraced.update({name: disable(hook) for name, hook in _untraced.items()})
    if isinstance(compiled, torch.nn.Module | type):
        return compiled

    @functools.wraps(compiled)
    def region(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or _depth.calls or _depth.backward:
            return compiled(*args, **kwargs)
        return _outermost(model, compiled, list(args), kwargs)

    return region


def _backward(original: Call, *args: Any, **kwargs: Any) -> Any:
    return _untraced["backward"](original, *args, **kwargs)


def _run_backward(original: Call, losses: tuple[Any, ...], *args: Any, **kwargs: Any) -> Any:
    _, _, create_graph, inputs, *_ = args
    if kwargs.get("accumulate_grad"):
        inputs, is_pass = None, True
    else:  # autograd.grad: inside a module, or to be differentiated again, it is part of a forward pass.
        is_pass = not (create_graph or _depth.calls or torch._C._are_functorch_transforms_active())
    # A GPU runs nested passes, such as recomputation's, on a thread of its own.
    is_pass &= not _depth.backward and torch._C._current_graph_task_id() == -1
    if is_pass:
        _tell("backward_begins", tuple(x for x in losses if isinstance(x, torch.Tensor)), inputs)
    _depth.backward += 1
    try:
        result = original(losses, *args, **kwargs)
    finally:
        _depth.backward -= 1
    if is_pass:
        _tell("backward_ended")
    return result


def _before_update(optimizer: torch.optim.Optimizer) -> None:
    _depth.updates += 1
    if _depth.updates == 1:
        _tell("update_begins", optimizer)


def _after_update(optimizer: torch.optim.Optimizer) -> None:
    _depth.updates -= 1
    if _depth.updates == 0:
        _tell("update_ended", optimizer)


_untraced: dict[str, Call] = {
    "backward": _run_backward,
    "before": _before_update,
    "after": _after_update,
    "tell": _tell,
}


def _scale(original: Call, scaler: Any, *args: Any, **kwargs: Any) -> Any:
    scaled = original(scaler, *args, **kwargs)
    if scaler.is_enabled():
        _untraced["tell"]("scaler_used", scaler)
    return scaled


def _scaler_step(original: Call, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(scaler, optimizer, *args, **kwargs)
    if scaler.is_enabled():
        _untraced["tell"]("scaler_stepped", optimizer)
    return result


def _next_batch(original: Call, iterator: object) -> Any:
    _tell("batch_fetched", iterator)
    return original(iterator)


def _new_optimizer(original: Call, optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> None:
    original(optimizer, *args, **kwargs)
    observing.optimizers.add(optimizer)


def _set_on_scheduler(scheduler: object, name: str, value: object) -> None:
    object.__setattr__(scheduler, name, value)
    if name == "optimizer":
        schedulers[scheduler] = None
