import itertools

import numpy
import torch

import torchport

_numbers = itertools.count()


def found_by(code, **names):
    """The rule and the line of each finding. Each call has a file's name of its own, so none is a repeat."""
    torch.cuda.synchronize()
    before = len(torchport.get_findings())
    exec(compile(code, f"<case {next(_numbers)}>", "exec"), {"torch": torch, "np": numpy, **names})
    torch.cuda.synchronize()
    return [(finding.rule, finding.line) for finding in torchport.get_findings()[before:]]
