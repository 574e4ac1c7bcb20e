"""Routes for another library's operators: see Note [Other libraries' operators]."""

from pathlib import Path

PROGRAM = f"""
import contextlib, io, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
import torch, torchport
from kernels.stand_in import load
from torchport import cli
from torchport.session import activation

def explain(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as said:
        assert cli.main(["explain", *arguments]) == 0
    return said.getvalue()

def marked(x, *others):
    return torch.full((1,), 7)

align = load("roi_align", marked)
changed = load("ps_roi_pool", marked, "(Tensor input) -> Tensor")
assert "1. kernel     kernels/operators/regions.py" in explain("--driver", "hip", "torchvision::roi_align")
assert "1. CPU" in explain("--driver", "host", "torchvision::roi_align")
assert "a schema that torchport does not know" in explain("--discrete", "torchvision::ps_roi_pool")

early = torch.library.Library("early", "IMPL")
torchport.activate(driver="host", discrete=True)
for key in ("CPU", "CUDA"):
    early.impl("not_yet_defined", marked, key)  # as torchao does
assert not [op for op in torch._C._dispatch_get_all_op_names() if "suppress" in op or "_nms" in op]
x, region = torch.ones(1, 1, 4, 4).cuda(), torch.tensor([[0, 0, 0, 2, 2.0]]).cuda()
assert align(x, region, 1.0, 1, 1, 2, False).item() == 1
nms = load("nms", marked)
boxes, scores = torch.tensor([[0, 0, 2, 2.0]] * 2).cuda(), torch.tensor([1, 2.0]).cuda()
assert nms(boxes, scores, 0.5).tolist() == [1]
assert not activation.recorder.fallbacks()

assert align(x, region[:, 1:], 1.0, 1, 1, 2, False).item() == 7  # the planner declines
assert nms(boxes, scores[1:], 0.5).item() == 7  # the composite does
assert nms(boxes, scores, float("nan")).item() == 7  # the planner of its private operator does
assert changed(x).item() == 7
"""


def test_a_library_that_is_loaded_before_or_after_activation(runner):
    done = runner.python("-c", PROGRAM)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
