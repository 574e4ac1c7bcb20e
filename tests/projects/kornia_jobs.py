"""The examples in the docstrings of kornia, whose source release has no tests. `make projects` runs this.

They run with the GPU as the default device. What they print names that device, so it is not compared.
"""

import doctest
import re
import sys

import kornia
import pytest
import torch

PARTS = r"kornia\.(augmentation|color|enhance|filters|geometry|losses|metrics|morphology)\."
EXAMPLES = {
    found.name: found
    for name, module in sorted(sys.modules.items())
    if re.match(PARTS, name)
    for found in doctest.DocTestFinder().find(module)
    if found.examples
}


def run(found):
    names = {**found.globs, "kornia": kornia, "torch": torch}
    for example in found.examples:
        if not (example.exc_msg or example.options.get(doctest.SKIP)):
            exec(example.source, names)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    with torch.device("cuda"):
        run(EXAMPLES[name])
