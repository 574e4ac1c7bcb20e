"""The `hip` driver keeps to the rules of ROCm's libraries, which their stand-ins enforce."""

import json
import shutil
import textwrap

import pytest

PRELUDE = """
import torch
import torch.nn.functional as F

torch.manual_seed(0)
image, weight = torch.randn(2, 4, 6, 6), torch.randn(8, 4, 3, 3)

def convolves_rightly(image_there, weight_there):
    return torch.allclose(F.conv2d(image_there, weight_there).cpu(), F.conv2d(image, weight), atol=1e-4)
"""


@pytest.fixture
def run(runner, standin):
    """What the program prints, what it says, and the libraries that served each routine."""

    def run(program, **environment):
        path = runner.write("program.py", PRELUDE + textwrap.dedent(program))
        done = runner.run("--driver", "hip", "--report", "report.json", path, env=standin | environment)
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr, json.loads((runner.folder / "report.json").read_text())["routines"]

    return run


def test_miopen_gets_channels_last_only_where_pytorch_would_give_it(run):
    program = """
        def with_gradients(*inputs):
            output = F.conv2d(*(each.requires_grad_() for each in inputs))
            return [output, *torch.autograd.grad(output, inputs, output.detach())]

        last = [each.to("cuda", memory_format=torch.channels_last) for each in (image, weight)]
        results = with_gradients(*last)
        expected = with_gradients(image, weight)
        torch.testing.assert_close(results, expected, check_device=False, atol=1e-3, rtol=1e-4)
        assert all(each.is_contiguous(memory_format=torch.channels_last) for each in results)
    """
    for switch, layout in (("0", "NCHW"), ("1", "NHWC")):
        _, said, routines = run(program, MIOPEN_ENABLE_LOGGING_CMD=1, PYTORCH_MIOPEN_SUGGEST_NHWC=switch)
        assert said.count("--in_layout") == said.count(layout) == 3
        assert routines["convolution"].keys() == {"MIOpen"}


def test_miopens_search_gets_cached_memory_and_says_when_there_is_none(run):
    program = """
        there = image.cuda(), weight.cuda()
        torch.ones(2, 2).cuda() @ torch.ones(2, 2).cuda()
        fill = lambda: torch.empty(torch.cuda.mem_get_info()[0], dtype=torch.uint8, device="cuda")
        fill()
        print(torch.cuda.mem_get_info()[0], convolves_rightly(*there))
        held, image = fill(), image[:1]
        print(convolves_rightly(there[0][:1], there[1]))
    """
    printed, said, routines = run(program)
    assert printed == "0 True\nTrue\n" and routines["convolution"] == {"MIOpen": 1, "torchport": 1}
    assert said.count("MIOpen needs 1 MiB of free memory") == 1


def test_deterministic_mode_forbids_rocblas_its_atomics(run):
    program = """
        a, b = torch.randn(4, 1 << 14).cuda(), torch.randn(1 << 14, 4).cuda()
        for is_deterministic in (False, True, False):
            torch.use_deterministic_algorithms(is_deterministic)
            print(len({tuple((a @ b).cpu().flatten().tolist()) for _ in range(3)}) == 1)
        torch.linalg.cholesky(torch.eye(6).cuda())
    """
    printed, said, _ = run(program, ROCBLAS_LAYER=1)
    modes = [line[-1] for line in said.splitlines() if line.startswith("rocblas_set_atomics_mode")]
    assert printed.split() == ["False", "True", "False"] and set(modes[9:]) == {"0"}


def without_kernels_but_for(architecture, standin, folder):
    home = shutil.copytree(standin["ROCM_PATH"], folder)
    (home / "lib/librocblas.so.4").touch()
    (home / "lib/rocblas/library").mkdir(parents=True)
    (home / f"lib/rocblas/library/TensileLibrary_lazy_{architecture}.dat").touch()
    return home


def test_no_library_that_needs_rocblas_runs_on_a_card_that_it_lacks(run, standin, tmp_path):
    program = """
        eye = torch.eye(6).cuda() * 4
        print(convolves_rightly(image.cuda(), weight.cuda()), torch.linalg.cholesky(eye @ eye)[0, 0].item())
    """
    printed, said, routines = run(
        program, ROCM_PATH=without_kernels_but_for("gfx90a", standin, tmp_path / "rocm")
    )
    assert printed == "True 4.0\n" and said.count("rocBLAS has no kernels for gfx942") == 1
    assert routines["convolution"].keys() == {"torchport"}
