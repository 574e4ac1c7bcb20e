"""Ending a process of a dry run early, and asking before it changes a file: see Note [Sparing files]."""

import ast
import contextlib
import linecache
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

from torchport.report import channel
from torchport.report.channel import Json
from torchport.runtime.locator import USER, Locator
from torchport.toolchain.packages import package_folder

SIGNAL = signal.SIGRTMAX - 3  # from the collector: the judge has stopped some process of the run
WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_SECONDS_FOR_CHILDREN = 20
_MOST_TO_COME, _MOST_CODE = 10, 60

_collectors: list[str] = []  # the first has the judge
_is_guarding = False
_one_ending = threading.RLock()
instead: Callable[[str], NoReturn] | None = None  # of leaving the process, as under pytest


def guard(collectors: tuple[str, ...]) -> None:
    """From now on. It may be called again."""
    global _is_guarding
    if not _collectors:
        sys.addaudithook(_audit)
        os.register_at_fork(after_in_child=_forget_pytest)
    _collectors[:], _is_guarding = collectors, True
    if threading.current_thread() is threading.main_thread():
        signal.signal(SIGNAL, lambda number, frame: _end_as_told())
        channel.tell(collectors[:1], {"to stop": os.getpid()})


def stop_guarding() -> None:
    global _is_guarding
    _is_guarding = False


def tell_judge(change: str, **details: object) -> None:
    """Ends the process if the judge objects."""
    if not _is_guarding:
        return
    try:
        objection = channel.ask(_collectors[0], {"change": change, "pid": os.getpid(), **details})
    except ConnectionError:
        raise PermissionError("torchport: the dry run is over, so this process may change no file") from None
    if objection:
        end("file", f"before {objection}")


def end(cause: str, why: str) -> NoReturn:
    """No `finally` and no exit handler runs, as those are where programs save."""
    if instead:
        instead(why)
    _one_ending.acquire()
    if threading.current_thread() is threading.main_thread():
        for number in (SIGNAL, signal.SIGCHLD):  # a data loader complains when its workers end
            signal.signal(number, lambda number, frame: None)
    channel.tell(_collectors, {"ending": {"cause": cause, "why": why, **_whereabouts()}})
    if cause != "steps":  # which the other ranks reach by themselves
        channel.tell(_collectors[:1], {"stop others": why, "pid": os.getpid()})
    multiprocessing: Any = sys.modules.get("multiprocessing")
    for child in multiprocessing.active_children() if multiprocessing else ():
        if child.daemon:
            child.kill()
    distributed: Any = sys.modules.get("torch.distributed")
    may_have_ranks = distributed and distributed.is_available() and distributed.is_initialized()
    deadline = time.monotonic() + (_SECONDS_FOR_CHILDREN if cause != "steps" or may_have_ranks else 0)
    while time.monotonic() < deadline and any(channel.tell(_collectors[:1], {"has children": os.getpid()})):
        time.sleep(0.05)  # the run is over when its first process is, and they have answers to give
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError, RuntimeError):  # it is closed, or busy
            stream.flush()
    os._exit(0)  # the recorder hands over its results there


def _forget_pytest() -> None:
    global instead
    instead = None


def _end_as_told() -> None:
    if _is_guarding and not instead:
        end("file", channel.ask(_collectors[0], {"why stopped": True}))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        if flags & WRITING and not isinstance(path, int):
            tell_judge("open", paths=[_absolute(path)], flags=flags)
    elif event in ("os.remove", "os.rmdir", "os.mkdir"):
        tell_judge(
            "mkdir" if event == "os.mkdir" else "remove", paths=[_absolute(arguments[0], arguments[-1])]
        )
    elif event == "os.rename":
        tell_judge("rename", paths=[_absolute(*arguments[::2]), _absolute(*arguments[1::2])])
    elif event == "os.truncate":
        file = arguments[0]
        path = os.readlink(f"/proc/self/fd/{file}") if isinstance(file, int) else _absolute(file)
        tell_judge("open", paths=[path], flags=os.O_TRUNC)


def _absolute(path: Any, folder: int | None = None) -> str:
    name = os.fsdecode(path)
    if os.path.isabs(name):
        return name
    return os.path.join(os.readlink(f"/proc/self/{'cwd' if folder in (None, -1) else f'fd/{folder}'}"), name)


def _whereabouts() -> Json:
    """The user's line, and the calls that follow it."""
    folders = (package_folder(name) for name in ("torch", "torchport"))
    locator, frames = Locator(map(str, filter(None, folders))), []
    frame: FrameType | None = sys._getframe()
    while frame:
        if locator.classify(frame.f_code.co_filename)[1] == USER:
            frames.append((os.path.abspath(frame.f_code.co_filename), frame.f_lineno))
        frame = frame.f_back
    later: list[Json] = []
    has_met_a_loop = False
    for file, line in frames:
        is_in_a_loop, statements = _statements_after(file, line)
        if is_in_a_loop and not has_met_a_loop:
            later.clear()  # what a loop calls has run in its earlier rounds
        has_met_a_loop |= is_in_a_loop
        later += [{"file": file, "line": each.lineno, "code": _first_words(each)} for each in statements]
    here = {"file": frames[0][0], "line": frames[0][1]} if frames else {}
    return here | {"still_to_come": later[:_MOST_TO_COME]}


def _statements_after(file: str, line: int) -> tuple[bool, list[ast.stmt]]:
    """In that line's function, and outside its innermost loop. Also whether there is such a loop."""
    try:
        node: ast.AST = ast.parse("".join(linecache.getlines(file)).removeprefix("\ufeff"))
    except (SyntaxError, ValueError):  # the file has changed, or was compiled
        return False, []
    blocks: list[list[ast.stmt]] = []
    outside_loop = None
    while found := next(_block_around(node, line), None):
        node, rest = found
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            blocks, outside_loop = [], None
            continue
        blocks.insert(0, rest)
        if isinstance(node, ast.For | ast.While):
            outside_loop = list(blocks)
    later = (each for block in (blocks if outside_loop is None else outside_loop) for each in block)
    return outside_loop is not None, [each for each in later if _does_work(each)]


def _block_around(node: ast.AST, line: int) -> Iterator[tuple[ast.stmt, list[ast.stmt]]]:
    for block in (getattr(node, name, []) for name in ("body", "orelse", "finalbody")):
        for position, each in enumerate(block):
            if each.lineno <= line <= each.end_lineno:
                yield each, block[position + 1 :]


def _does_work(statement: ast.stmt) -> bool:
    calls = (each.func for each in ast.walk(statement) if isinstance(each, ast.Call))
    is_a_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
    return not is_a_definition and any(getattr(each, "id", "") != "print" for each in calls)


def _first_words(statement: ast.stmt) -> str:
    words = ast.unparse(statement).partition("\n")[0]
    return words if len(words) <= _MOST_CODE else words[: _MOST_CODE - 3] + "..."
