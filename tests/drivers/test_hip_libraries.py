"""The `hip` driver keeps to the rules of ROCm's libraries, which their stand-ins enforce."""

import json
import os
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
        report = json.loads((runner.folder / "report.json").read_text())
        return done.stdout, done.stderr, report.get("routines")

    return run


def test_no_handle_is_made_in_a_capture(run):
    """Nothing warms hipBLAS up, and the others only on another stream."""
    program = """
        eye, there = torch.eye(6).cuda() * 4, (image.cuda(), weight.cuda())
        sparse, graph = eye.to_sparse_csr(), torch.cuda.CUDAGraph()

        def step():
            solved = torch.linalg.solve_triangular(eye, eye, upper=True)
            return [torch.linalg.cholesky_ex(eye).L, solved, sparse @ eye, F.conv2d(*there)]

        expected = step()
        with torch.cuda.graph(graph):
            results, origin = [*step(), eye @ eye], torch.cuda.current_stream()
            for side in (torch.cuda.Stream() for _ in range(3)):
                side.wait_stream(origin)
                with torch.cuda.stream(side):
                    results.append(eye @ eye)
                origin.wait_stream(side)
        graph.replay()
        torch.testing.assert_close(results, expected + [eye * 4] * 4)
    """
    _, said, routines = run(program, STANDIN_ARCHITECTURE="gfx950")
    libraries = {who for each in routines.values() for who in each}
    assert libraries == {"MIOpen", "hipBLAS", "hipSOLVER", "hipSPARSE"} and "cannot start" not in said


def test_a_capture_that_would_need_more_handles(run):
    program = """
        eye, there, graph = torch.eye(6).cuda(), (image.cuda(), weight.cuda()), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            convolved, _, origin = F.conv2d(*there), eye @ eye, torch.cuda.current_stream()
            for side in (torch.cuda.Stream() for _ in range(4)):
                side.wait_stream(origin)
                try:
                    with torch.cuda.stream(side):
                        eye @ eye
                except RuntimeError as error:
                    print(error)
                origin.wait_stream(side)
        graph.replay()
        torch.testing.assert_close(convolved.cpu(), F.conv2d(image, weight))
    """
    printed, said, _ = run(program, STANDIN_ARCHITECTURE="gfx950")
    assert printed.count("hipBLAS cannot start on this stream") == 1 and "once before the capture" in printed
    assert "MIOpen cannot start while a graph is being captured" in said


def test_streams_work_after_another_library_spoils_a_capture(run):
    """One calls hipMemset, and one leaves work unjoined where torchport does not see it."""
    program = """
        import ctypes, os
        hip = ctypes.CDLL(os.environ["ROCM_PATH"] + "/lib/libamdhip64.so.6.0.0")
        x, origin, side = torch.ones(1).cuda(), torch.cuda.Stream(), torch.cuda.Stream()
        at, four = ctypes.c_void_p(x.data_ptr()), ctypes.c_size_t(4)

        def clear_on_the_side():
            hip.hipMemsetAsync(at, 0, four, ctypes.c_void_p(side.cuda_stream))

        for spoil in (lambda: hip.hipMemset(at, 0, four), clear_on_the_side):
            with torch.cuda.stream(origin):
                (graph := torch.cuda.CUDAGraph()).capture_begin()
                side.wait_stream(origin)
                spoil()
                try:
                    graph.capture_end()
                except RuntimeError:
                    print("refused")
            for stream in (origin, side):
                with torch.cuda.stream(stream):
                    print(x.add_(1).item())
    """
    assert run(program)[0].split() == ["refused", "2.0", "3.0", "refused", "4.0", "5.0"]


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
        for filters in (8, 4):  # first the handle lacks memory, and then the search
            fill()
            weight = weight[:filters]
            print(torch.cuda.mem_get_info()[0], convolves_rightly(there[0], there[1][:filters]))
        held, image = fill(), image[:1]
        print(convolves_rightly(there[0][:1], there[1][:4]))
    """
    printed, said, routines = run(program)
    assert printed == "0 True\n0 True\nTrue\n" and routines["convolution"] == {"MIOpen": 2, "torchport": 1}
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
    home = shutil.copytree(standin["ROCM_PATH"], folder, copy_function=os.symlink)  # so kernels stay cached
    (home / "lib/librocblas.so.4").touch()
    (home / "lib/rocblas/library").mkdir(parents=True)
    (home / f"lib/rocblas/library/TensileLibrary_lazy_{architecture}.dat").touch()
    return home


def test_only_the_card_that_rocblas_lacks_does_without_the_libraries(run, standin, tmp_path):
    program = """
        for device in ("cuda:1", "cuda:0"):
            eye = torch.eye(6, device=device) * 4
            print(convolves_rightly(image.to(device), weight.to(device)), end=" ")
            print(torch.linalg.cholesky(eye @ eye)[0, 0].item())
    """
    cards = {"STANDIN_DEVICES": 2, "STANDIN_SECOND_ARCHITECTURE": "gfx90c"}
    home = without_kernels_but_for("gfx942", standin, tmp_path / "rocm")
    printed, said, routines = run(program, ROCM_PATH=home, ROCBLAS_LAYER=1, **cards)
    assert printed == "True 4.0\n" * 2 and said.count("rocBLAS has no kernels for gfx90c") == 1
    assert routines["convolution"] == {"MIOpen": 1, "torchport": 1}
    assert routines["factoring"] == {"hipSOLVER": 1}
    assert said.count("rocblas_set_atomics_mode,1") == 1  # the one gemm
