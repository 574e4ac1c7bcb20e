"""The processes that see a program's end, whatever that is.

Note [The supervisor]
Only a parent can change the status of a program that calls exec or _exit. So the process that the user
started forks the program and a collector, and then only passes signals in and the ending out. The
collector is apart so that it finishes the files even if the supervisor is killed. All three stay in one
process group, which keeps the terminal and job control as they were.
"""

import _thread
import contextlib
import ctypes
import os
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import NoReturn

from torchport.errors import say
from torchport.report.collector import Collector
from torchport.report.outputs import Outputs
from torchport.report.sparing import system_calls

_PR_SET_PDEATHSIG = 1
_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_STOPS = signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU
_SUCCEEDED = b"\0"  # any other byte to the collector is a signal's number


def fork_program(outputs: Outputs, words_of_command: Sequence[str] = ()) -> str:
    """Returns only in the program's process, with the collector's address."""
    collector, supervisor = Collector(words_of_command), os.getpid()
    files = socket.socketpair() if outputs.is_a_dry_run else None  # see Note [Sparing files]
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, there is no status to read
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    if program := os.fork():
        _end_with(lambda: _supervise(program, collector, outputs, files))
    collector.stop_listening()
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))  # it cannot be passed on
    if os.getppid() != supervisor:
        signal.raise_signal(signal.SIGKILL)
    signal.signal(signal.SIGCHLD, on_child)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if files:
        files[0].close()
        system_calls.submit(files[1])
    return collector.address


def _end_with(work: Callable[[], int]) -> NoReturn:
    """The exit handlers and the buffers that this process has are the program's."""
    status = 2
    try:
        status = work()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def _supervise(
    program: int, collector: Collector, outputs: Outputs, files: tuple[socket.socket, socket.socket] | None
) -> int:
    control, other_end = socket.socketpair()
    if files:
        files[1].close()
    if not (collecting := os.fork()):
        for each in (control, *(files or ())):
            each.close()
        _end_with(lambda: _collect(collector, outputs, other_end))
    other_end.close()
    collector.stop_listening()
    _release_inherited_files()
    if files:
        _thread.start_new_thread(system_calls.listen, (files[0], program, collector.address))
    ending = _wait(program, lambda number: _came_to_group(control, number, program))
    with control, contextlib.suppress(ConnectionError):  # its own ending says so
        control.sendall(_SUCCEEDED if ending == 0 else b"")
    verdict = _wait(collecting, lambda number: False)
    if verdict < 0:
        say(f"the results are incomplete: their collector was ended by signal {-verdict}")
        verdict = 2
    if ending < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or it would replace the program's
        _suffer(-ending)
        return 128 - ending  # a container's first process cannot kill itself
    return ending or verdict


def _collect(collector: Collector, outputs: Outputs, control: socket.socket) -> int:
    if not outputs.has_streams:
        _release_inherited_files()
    collector.on_trace = outputs.start_trace()
    collector.on_finding = lambda: outputs.save_draft(collector.so_far())
    word = b""
    with contextlib.suppress(ConnectionError):  # the supervisor was killed as it asked
        while True:
            collector.serve_until_readable(control)
            if (word := control.recv(1)) in (_SUCCEEDED, b""):
                break
            control.sendall(bytes([signal.sigtimedwait(word, 0) is not None]))
    return outputs.finish(collector.finish(), word == _SUCCEEDED)


def _came_to_group(control: socket.socket, number: int, program: int) -> bool:
    """Nothing in a signal says so. But the collector blocks them all, and then has this one waiting too."""
    try:
        control.sendall(bytes([number]))
        return control.recv(1) == b"\1" and os.getpgid(program) == os.getpgrp()
    except (ConnectionError, ProcessLookupError):
        return False


def _wait(child: int, has_it_already: Callable[[int], bool]) -> int:
    """Passes signals on until the child ends. Returns its status, or its signal's number negated."""
    asked_to_stop, stopped_by = False, 0
    while True:
        changed, status = os.waitpid(child, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        if changed and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
            return os.waitstatus_to_exitcode(status)
        if changed:
            stopped_by = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else 0
        # Only if asked: whoever stopped the program alone would not wake this process.
        if asked_to_stop and stopped_by and signal.SIGCONT not in signal.sigpending():
            asked_to_stop = False
            _suffer(stopped_by)
        received = signal.sigwaitinfo(_SIGNALS)
        number = received.si_signo
        if number == signal.SIGCHLD:
            continue
        asked_to_stop = number in _STOPS or (asked_to_stop and number != signal.SIGCONT)
        if not has_it_already(number):
            # What the program sends here is meant for its parent. That may be gone, or another user's.
            target = os.getppid() if received.si_pid == child else child
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if target:  # a container's first process has no parent
                    os.kill(target, number)


def _suffer(number: int) -> None:
    if number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def _release_inherited_files() -> None:
    """All but stderr, so that a pipe's other end sees it when the program closes this one."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for name in os.listdir("/proc/self/fd"):
        # The listing's own descriptor is closed by now, and none that Python opens is inheritable.
        if name != "2" and os.path.lexists(f"/proc/self/fd/{name}") and os.get_inheritable(int(name)):
            os.dup2(nothing, int(name))
    os.close(nothing)
