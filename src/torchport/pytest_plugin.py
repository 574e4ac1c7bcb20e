"""`pytest --torchport`. Every pytest run imports this file, so it only declares the options."""

import pytest

__all__ = ["pytest_addoption", "pytest_load_initial_conftests", "pytest_report_header"]

_DEPENDENT_OPTIONS = (
    *("driver", "profile", "devices", "memory", "warp", "discrete", "simulate", "check", "dump-kernels"),
    *("ignore-package", "ignore-origin", "baseline", "dry-run", "steps", "world", "html"),
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("torchport", "running CUDA tests through torchport").addoption
    add("--torchport", action="store_true", help="serve torch.cuda with torchport")
    add("--torchport-driver", metavar="D", help="what serves the device (default: auto)")
    add("--torchport-profile", metavar="P", help="the card that the virtual GPU stands for (default: h100)")
    add("--torchport-devices", metavar="N", type=int, help="how many virtual GPUs there are (default: 1)")
    add("--torchport-memory", metavar="SIZE", help="each GPU's memory, such as 4GiB (default: the card's)")
    add("--torchport-warp", metavar="32|64", type=int, help="the lanes of a warp in .cu kernels")
    add(
        "--torchport-discrete",
        action="store_true",
        help="make the virtual GPU's memory unreadable by the CPU",
    )
    add("--torchport-simulate", metavar="ARCH", help="run this AMD GPU's machine code, such as gfx942's")
    add("--torchport-dry-run", action="store_true", help="allocate, but skip the large arithmetic")
    add(
        "--torchport-steps",
        metavar="N",
        type=int,
        help="a dry run skips a test after so many optimizer steps",
    )
    add("--torchport-world", metavar="N", type=int, help="dry-run only the first of so many ranks")
    add("--torchport-html", metavar="FILE", help="write a page of memory, waits, fallbacks and findings")
    add("--torchport-check", action="store_true", help="fail each test that has a stream or graph bug")
    add(
        "--torchport-ignore-package",
        action="append",
        metavar="NAME",
        help="silence the findings that start in this package (may be repeated)",
    )
    add(
        "--torchport-ignore-origin",
        action="append",
        metavar="FILE[:LINE]",
        help="silence the findings that start there (may be repeated)",
    )
    add("--torchport-baseline", metavar="FILE.json", help="silence the findings that this earlier report has")
    add(
        "--torchport-dump-kernels",
        metavar="DIR",
        help="write the source of each shared kernel that is loaded",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.torchport:
        from torchport.session.pytest_session import start

        start(early_config)


def pytest_report_header(config: pytest.Config) -> str | None:
    given = [f"--torchport-{name}" for name in _DEPENDENT_OPTIONS if config.getoption(f"--torchport-{name}")]
    if given and not config.getoption("torchport"):
        return f"torchport: off, so {', '.join(given)} will do nothing. Add --torchport."
    return None
