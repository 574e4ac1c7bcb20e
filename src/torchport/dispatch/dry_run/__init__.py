"""What a dry run's native half asks about operators: see Note [Skipping]."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend

from torchport.dispatch import naming
from torchport.dispatch.card import attention
from torchport.dispatch.card.rules import Call
from torchport.dispatch.composites import binding
from torchport.dispatch.dry_run import policies, shapes, stand_ins, temporaries, workspaces
from torchport.dispatch.shim import Native
from torchport.kernels.declines import Decline, require
from torchport.profiles import Profile

_last_plan = threading.local()
_defining = threading.Lock()


def start(part: Native, profile: Profile, note_read: Callable[[str, Any], None]) -> None:
    @functools.cache
    def planner_of(op: str) -> str:
        return binding.define_like(op, _unseen(functools.partial(_plan, op, profile)), prefix="dry_")

    def policy_of(name: str, overload: str) -> tuple[object, ...]:
        op = f"{name}.{overload}" if overload else name
        policy = policies.of(op)
        with _defining:
            return *policy, "" if policy.mode == policies.COMPUTES else planner_of(op)

    if naming.device_type() == "cuda" and profile.vendor != "Intel":
        choose = functools.partial(_choose_attention, profile)
        binding.define_like("aten::_fused_sdp_choice", _unseen(choose), prefix="dry_")
    part.start_skipping(
        _unseen(policy_of), lambda: _last_plan.notes, _unseen(note_read), policies.on_cpu(), profile.context
    )


def _unseen(function: Callable[..., Any]) -> Callable[..., Any]:
    """Neither by the user's modes, nor by a compiler that waits for frames."""
    hidden, set_eval_frame = binding.hidden_from_modes(function), torch._C._dynamo.eval_frame.set_eval_frame

    def run(*arguments: object, **options: object) -> Any:
        before = set_eval_frame(None)
        try:
            return hidden(*arguments, **options)
        finally:
            set_eval_frame(before)

    return run


def _plan(op: str, profile: Profile, /, *given: Any, **options: Any) -> Any:
    call, name = Call.of(op, given, options), policies.short_name(op)
    try:
        results = shapes.results_of(name, call)
    except (RuntimeError, AssertionError, ValueError, TypeError, IndexError) as error:
        # The CPU's kernel then runs, and raises its own error if the call is wrong.
        raise Decline(str(error)) from None
    tensors = shapes.tensors_in(results)
    before, after = temporaries.of(name, call, tensors, profile)
    kept = workspaces.of(name, call, profile)
    is_a_layer = bool(kept) or name == "convolution"
    _last_plan.notes = before, after, kept, is_a_layer, stand_ins.of(name, call, tensors)
    return results


def _choose_attention(profile: Profile, /, *given: Any, **options: Any) -> int:
    call = Call.of("aten::_fused_sdp_choice", given, options)
    require(type(call.query) in (torch.Tensor, torch.nn.Parameter), "a tracer's tensors take no memory")
    has_no_cudnn = torch.are_deterministic_algorithms_enabled() or (
        call.attn_mask is not None and call.attn_mask.requires_grad
    )
    backend = attention.choose(call, profile, without=SDPBackend.CUDNN_ATTENTION if has_no_cudnn else None)
    require(backend is not None, "the card's own rule refuses it")
    return int(backend.value)  # type: ignore[union-attr]
