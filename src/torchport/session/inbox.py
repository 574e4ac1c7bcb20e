"""Following the findings of a pytest process and its children as they arrive."""

import _thread
import os
import signal
import socket
import threading

from torchport.findings import Finding
from torchport.report import channel
from torchport.report.collector import Collector
from torchport.report.tally import Tally, place


class Inbox:
    """A collector in a thread: see Note [Collectors]."""

    def __init__(self) -> None:
        self._collector = Collector()
        self.address = self._collector.address
        self._process = os.getpid()
        self._taken = 0
        self._stop, self._stopping = socket.socketpair()
        self._stopped = threading.Event()
        os.register_at_fork(after_in_child=self._collector.stop_listening)
        _thread.start_new_thread(self._serve, ())  # tests count and join the threads of `threading`

    def take_findings(self) -> list[Finding]:
        """Those that have come since the last call. It asks, as a test may run in a fork of this process."""
        fresh = {}
        while finding := channel.ask(self.address, {"finding number": self._taken}):
            self._taken += 1
            fresh[place(finding)] = Finding.from_json(finding)
        return list(fresh.values())

    def is_open(self) -> bool:
        return self._process == os.getpid() and not self._stopped.is_set()

    def close(self) -> Tally:
        if self.is_open():
            self._stop.send(b"\0")
            self._stopped.wait()
        self._stop.close()
        self._stopping.close()
        return self._collector.finish()

    def _serve(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the tests'
        try:
            self._collector.serve_until_readable(self._stopping)
        except BaseException:
            self._collector.finish().counts["lost"] += 1
            raise
        finally:
            self._stopped.set()
