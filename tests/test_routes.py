"""The route table: its order, what `explain` says of it, and the reasons of fallbacks."""

import re
import shutil
from pathlib import Path

import pytest
import torch

from torchport import cli

ROOT = Path(__file__).parents[1]
of_the_listed_release = pytest.mark.skipif(
    not torch.__version__.startswith("2.13."), reason="the list is of torch 2.13"
)


@pytest.fixture
def explain(capsys):
    def run(*arguments):
        assert cli.main(["explain", *arguments]) == 0
        return capsys.readouterr().out

    return run


def labels(text):
    return re.findall(r"^  \d\. (\w+)", text.split("\n\n")[0], re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--driver cuda mm.default", ["library", "kernel", "CPU"]),
        ("--driver opencl mm.default", ["kernel", "CPU"]),
        ("--driver hip _scaled_dot_product_efficient_attention", ["kernel", "composite", "CPU"]),
        ("--driver cuda _scaled_dot_product_efficient_attention", ["library", "kernel", "composite", "CPU"]),
        ("--discrete index.Tensor", ["kernel", "composite", "CPU"]),
        ("--driver host index.Tensor", ["CPU"]),
        ("--discrete batch_norm_stats.default", ["composite", "CPU"]),
        ("--discrete lstm.input", ["composite", "PyTorch"]),
        ("--discrete _fft_r2c.default", ["kernel", "CPU"]),
        ("--discrete linalg_eig.default", ["CPU"]),
        ("--discrete linear.default", ["PyTorch"]),
        ("--discrete empty_strided.default", ["runtime"]),
        ("--discrete histogram.bin_ct", ["error"]),
        ("--discrete c10d::allreduce_", ["its"]),
        ("--driver host --as xpu scaled_dot_product_attention", ["composite", "PyTorch"]),
    ],
)
def test_explain_lists_the_routes_in_order(explain, arguments, expected):
    assert labels(explain(*arguments.split())) == expected


def test_explain_says_why(explain):
    assert "hipBLAS" in explain("--driver", "hip", "bmm")
    assert "That is a fallback: it has no kernel" in explain("--driver", "cuda", "hash_tensor")
    assert "That is no fallback" in explain("--driver", "host", "_fft_c2c")
    assert "A rule of the virtual card" in explain("--driver", "host", "histc")
    assert "A rule of the virtual card" not in explain("--discrete", "histc")
    assert "it compares slices of an empty tensor" in explain("--discrete", "unique_consecutive")
    assert "of sparse COO tensors, on cuda" in explain("--driver", "cuda", "addmm")
    assert "a shared kernel" in explain("--driver", "overlay", "add.Tensor")
    assert (
        explain("--driver", "overlay", "cumsum.out") == "aten::cumsum.out, on overlay: PyTorch's own kernel\n"
    )


@pytest.mark.parametrize(
    ("text", "op"),
    [
        ("aten::add.Tensor", "aten::add.Tensor"),
        ("torch.ops.aten.add.Tensor", "aten::add.Tensor"),
        ("torch.linalg.inv_ex", "aten::linalg_inv_ex"),
        ("F.gelu", "aten::gelu"),
        (" torch.Tensor.fill_.Scalar\r", "aten::fill_.Scalar"),
    ],
)
def test_explain_takes_the_names_that_people_write(explain, text, op):
    assert explain("--discrete", text).startswith(f"{op},")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sofmax", "Did you mean softmax"),
        ("", "Write it like"),
        ("x" * 10**5, "over 200"),
        ("no::op", "no operator"),
    ],
    ids=range(4),
)
def test_explain_refuses_other_names(capsys, text, message):
    assert cli.main(["explain", "--discrete", text]) == 2
    assert message in capsys.readouterr().err


def test_the_report_gives_each_fallback_its_reason(runner):
    status, report = runner.report(
        """
        import torch
        x = torch.ones(4, 4, device="cuda")
        for _ in range(2):
            torch.linalg.ldl_factor_ex(x)
        torch.unique_consecutive(x[:0], dim=0)
        x.hash_tensor()
        x.long()[torch.ones(4, dtype=torch.uint8, device="cuda")]
        torch.hspmm(x.to_sparse(), x)
        """,
        "--discrete",
    )
    reasons = report["ops"]["fallback_reasons"]
    assert {op: sum(counts.values()) for op, counts in reasons.items()} == report["ops"]["fallback"]
    assert (status, reasons["aten::linalg_ldl_factor_ex"]) == (0, {"it has no kernel and no composite": 2})
    assert reasons["aten::unique_consecutive"] == {"composite: it compares slices of an empty tensor": 1}
    assert reasons["aten::hash_tensor"] == {"it has no kernel and no composite": 1}
    assert reasons["aten::hspmm"] == {"there are no kernels for sparse COO tensors": 1}
    (both,) = reasons["aten::index"]
    assert re.fullmatch(r"kernel: \w.*; composite: no index is a mask of bools or on the CPU", both)


@pytest.mark.parametrize("error", ["RuntimeError", "ValueError"])
def test_a_broken_compiler_is_no_fallback(runner, error):
    """`nonzero` is a composite, whose operators need kernels."""
    program = f"""
        import torch
        from torchport.dispatch import planned

        def fail(*arguments):
            raise {error}("the compiler is broken")

        x = torch.ones(4).cuda()
        planned.planner.target_of(0).load = fail
        x.nonzero()
    """
    done = runner.run("--discrete", runner.write("program.py", program))
    assert done.returncode == 1 and f"{error}: the compiler is broken" in done.stderr
    assert "fell back" not in done.stderr


def test_only_the_router_registers_kernels():
    sources = (ROOT / "src/torchport").rglob("*.py")
    registering = {path.name for path in sources if re.search(r"\.impl\(|native\.claim", path.read_text())}
    assert registering == {"router.py", "binding.py"}


@of_the_listed_release
def test_the_list_of_fallbacks_is_current(runner):
    page = shutil.copy(ROOT / "docs/fallbacks.md", runner.folder)
    done = runner.python(ROOT / "tools/fallbacks.py", "--page", page)
    assert done.returncode == 0, done.stderr
    assert Path(page).read_text() == (ROOT / "docs/fallbacks.md").read_text(), "run `make fallbacks`"


@of_the_listed_release
def test_the_list_of_fallbacks_only_shrinks(runner):
    shorter = re.sub(r"(?<=\s)linalg_eig\s", "", (ROOT / "docs/fallbacks.md").read_text())
    page = runner.write("fallbacks.md", shorter)
    done = runner.python(ROOT / "tools/fallbacks.py", "--page", page)
    assert done.returncode == 1 and "linalg_eig of dense tensors now falls back on hip" in done.stderr
    assert page.read_text() == shorter
