"""`--dry-run`: the program's own path, less the large arithmetic. See Note [Skipping]."""

import sys
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from torchport import profiles
from torchport.dispatch import dry_run, naming
from torchport.dispatch.shim import Native
from torchport.face.dry_run import checkpoints, reads, shortage
from torchport.face.holdings import Holdings, part
from torchport.face.patching import provide_device_calls, wrap
from torchport.report.recorder import Recorder
from torchport.report.sparing import ending
from torchport.report.tally import plural
from torchport.settings import DEFAULT_STEPS, Settings


def install(native: Native, settings: Settings, recorder: Recorder, holdings: Holdings) -> shortage.Shortage:
    profile = profiles.load(settings.profile or profiles.DEFAULT)
    readings, progress = reads.Reads(holdings), _Progress(settings.steps or DEFAULT_STEPS)
    dry_run.start(part(), profile, readings.note)
    checkpoints.install()
    if torch.distributed.is_available():
        from torchport.face.dry_run import world

        world.install(settings.world)
    if naming.device_type() == "cuda":
        provide_device_calls(clearCublasWorkspaces=part().clear_workspaces)
    shortages = shortage.Shortage(native, holdings, profile.context)
    holdings.more = shortages.of_device
    recorder.before_finishing.append(
        lambda: recorder.tell(
            {"dry run": {"steps": progress.steps, "ran": progress.ran(), **readings.summary()}}
        )
    )
    return shortages


class _Progress:
    """What the program has got through. It ends the run when that is enough."""

    def __init__(self, most_steps: int) -> None:
        self.steps = 0
        self._ran: set[str] = set()
        self._layers_at_eval: int | None = None  # how many had run without gradients, as `eval` was called
        by_optimizer = weakref.WeakKeyDictionary[object, Counter[str]]()

        def before_step(optimizer: object, *arguments: object) -> None:
            by_optimizer.setdefault(optimizer, Counter())["is open"] = 1

        def after_step(optimizer: object, *arguments: object) -> None:
            own = by_optimizer[optimizer]
            own["steps"] += own.pop("is open", 0)  # a subclass's step ends twice
            self.steps = max(self.steps, own["steps"])
            if own["steps"] >= most_steps:
                ending.end("steps", f"after {plural(most_steps, 'optimizer step')}")

        register_optimizer_step_pre_hook(_never_traced(before_step))
        register_optimizer_step_post_hook(_never_traced(after_step))

        @wrap(type(torch.autograd.Variable._execution_engine), "run_backward")
        def run_backward(original: Callable[..., Any], *given: Any, **named: Any) -> Any:
            self._ran.add("a backward pass")
            return original(*given, **named)

        @wrap(torch.nn.Module, "train")
        def train(original: Callable[..., Any], module: torch.nn.Module, mode: bool = True) -> Any:
            if not torch.compiler.is_compiling():
                self._note_evaluation()
                self._layers_at_eval = None if mode else part().counts()[1]
            return original(module, mode)

    def ran(self) -> list[str]:
        self._note_evaluation()
        if part().counts()[1] and not self._ran:  # inference, with or without `eval`
            self._ran.add("an evaluation")
        return sorted(self._ran)

    def _note_evaluation(self) -> None:
        if self._layers_at_eval is not None and part().counts()[1] > self._layers_at_eval:
            self._ran.add("an evaluation")


def _never_traced(hook: Callable[..., None]) -> Callable[..., None]:
    """As `torch.compiler.disable`, which would import the compiler."""

    def run(*arguments: object) -> None:
        (torch.compiler.disable(hook) if "torch._dynamo" in sys.modules else hook)(*arguments)

    return run
