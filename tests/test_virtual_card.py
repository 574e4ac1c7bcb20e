"""The virtual card's rules, and the checker's rules for unwritten and pinned memory."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent


def test_in_one_process(runner):
    """The findings are the tests' own, so the run's status says nothing."""
    folders = HERE / "card", HERE / "checking"
    done = runner.run("--devices", "2", "--check", "-m", "pytest", "-q", "-p", "no:cacheprovider", *folders)
    last = done.stdout.splitlines()[-1]
    assert " passed" in last and "failed" not in last and "error" not in last, done.stdout


@pytest.mark.parametrize(("profile", "served"), [("mi300x", "float8_e4m3fnuz"), ("rx7900xtx", "")])
def test_an_amd_card_refuses_what_it_lacks_and_a_fork_after_asking(runner, profile, served):
    code = """
        import os, torch, torch.nn.functional as F
        from torch.nn.attention import SDPBackend, sdpa_kernel

        def outcome(call):
            try:
                call()
            except RuntimeError as error:
                return str(error)
            return "runs"

        def in_a_fork():
            if child := os.fork():
                return os.waitpid(child, 0)[1] == 0
            os._exit("Cannot re-initialize" in outcome(lambda: torch.ones(1, device="cuda")))

        torch.cuda.device_count()
        assert in_a_fork()
        torch.cuda.is_available()
        assert not in_a_fork()

        one, q = torch.ones((), device="cuda"), torch.ones(1, 2, 4, 8, device="cuda").half()
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            assert "No available kernel" in outcome(lambda: F.scaled_dot_product_attention(q, q, q))
        call = torch.backends.cuda.SDPAParams(q, q, q, None, 0.0, False, False)
        assert torch.backends.cuda.can_use_flash_attention(call)
        assert not torch.backends.cuda.can_use_cudnn_attention(call)
        for name in ("float8_e4m3fn", "float8_e4m3fnuz"):
            a = torch.ones(16, 16, device="cuda").to(getattr(torch, name))
            if outcome(lambda: torch._scaled_mm(a, a.T, one, one, out_dtype=torch.half)) == "runs":
                print(name)
    """
    assert runner.output(code, "--profile", profile) == served
