"""One process of zoo.py. It holds one job at a time, and answers each line of stdin in JSON.

names        the names of all jobs
setting      the GPU and the release of PyTorch
start NAME   builds that job and takes its first step
started      the seconds of that step, and how many graphs Inductor compiled for it
turn         takes two more steps, and times the second
profile      the kernels of one step, the largest first
stop         drops the job and frees its memory, since many processes share the card

With ZOO_COMPILE set to a mode, torch.compile takes the loss of a job that trains, and else its model.
"""

import gc
import json
import os
import sys
import traceback
from collections import Counter
from contextlib import redirect_stdout
from typing import Any

import torch
import torch._dynamo
import zoo_cases
import zoo_libraries
import zoo_low_precision
import zoo_numerics
from naming import DEVICE, GPU
from training_cases import Step, largest_kernels, timed, trainer

CASES = zoo_cases.CASES | zoo_libraries.CASES | zoo_numerics.CASES | zoo_low_precision.CASES
MODE = os.environ.get("ZOO_COMPILE")
SLOW_STEP = 0.25  # seconds. A turn ends after one such step, which dwarfs the cost of waking the process


def fallbacks() -> Counter[str]:
    activation = sys.modules.get("torchport.session.activation")
    return activation.recorder.fallbacks() if activation else Counter()


class Server:
    _step: Step

    def names(self) -> list[str]:
        return list(CASES)

    def setting(self) -> dict[str, str]:
        return {"gpu": GPU.get_device_name(), "torch": torch.__version__}

    def start(self, name: str) -> float:
        torch.manual_seed(0)
        with torch.device(DEVICE):
            model, loss = CASES[name]()
        if MODE and model.training:
            loss = torch.compile(loss, mode=MODE)
        elif MODE:
            model.compile(mode=MODE)
        self._step = trainer(model, loss) if model.training else torch.no_grad()(loss)
        self._first_seconds, first = timed(self._step)
        GPU.empty_cache()
        return first.item()

    def started(self) -> dict[str, float]:
        counts = torch._dynamo.utils.counters["inductor"]
        graphs = counts["fxgraph_cache_miss"] + counts["fxgraph_cache_bypass"]
        return {"seconds": self._first_seconds, "graphs": graphs}

    def turn(self) -> dict[str, Any]:
        before = fallbacks()
        steps = [self._timed_step()]
        fell_back = fallbacks() - before
        if steps[0][0] < SLOW_STEP:
            steps.append(self._timed_step())
        return {
            "milliseconds": 1e3 * steps[-1][0],
            "losses": [loss for _, loss in steps],
            "fallbacks": fell_back,
            "peak_bytes": GPU.max_memory_allocated(),
        }

    def _timed_step(self) -> tuple[float, float]:
        GPU.reset_peak_memory_stats()
        seconds, loss = timed(self._step)
        return seconds, loss.item()  # at once, as the next replay of a graph overwrites it

    def profile(self) -> list[tuple[str, int, float]]:
        return largest_kernels(self._step, None)

    def stop(self) -> None:
        del self._step
        if MODE:
            torch.compiler.reset()
            torch._dynamo.utils.counters.clear()
        gc.collect()
        GPU.empty_cache()


def main() -> None:
    server = Server()
    for line in sys.stdin:
        request, *arguments = line.strip().split(" ", 1)
        try:
            with redirect_stdout(sys.stderr):
                reply = {"value": getattr(server, request)(*arguments)}
        except Exception as error:
            traceback.print_exc()
            reply = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:200]}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
