"""Receiving the results of a run's processes: see Note [Collectors]."""

import contextlib
import dataclasses
import hmac
import json
import os
import select
import socket
from collections.abc import Callable, Sequence

from torchport.report import channel, ledger
from torchport.report.channel import Json
from torchport.report.sparing import warden
from torchport.report.tally import Tally
from torchport.report.timeline import Timeline, TraceEvent


class Collector:
    """Messages wait from its creation, and are answered while it serves."""

    def __init__(self, words_of_command: Sequence[str] = ()) -> None:
        self._words = words_of_command
        self._warden: warden.Warden | None = None  # of a dry run
        self.address = channel.new_address()
        self.on_finding: Callable[[], None] = lambda: None
        self.on_trace: Callable[[list[TraceEvent]], None] | None = None
        self._tally = Tally()
        self._arrivals: list[Json] = []  # findings, with their repeats
        self._ledgers: dict[str, tuple[int, Timeline]] = {}
        self._links: dict[int, socket.socket] = {}
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(channel.socket_name(self.address))
        self._listener.listen(socket.SOMAXCONN)

    def serve_until_readable(self, control: socket.socket) -> None:
        while True:
            poll = select.poll()
            for file in (control.fileno(), self._listener.fileno(), *self._links):
                poll.register(file, select.POLLIN)
            ready = [file for file, _ in poll.poll()]
            if control.fileno() in ready:
                return
            for file in ready:
                if file in self._links:
                    self._answer(self._links[file])
                    self._links.pop(file).close()
                else:
                    link, _ = self._listener.accept()
                    self._links[link.fileno()] = link

    def stop_listening(self) -> None:
        """Also for a forked child, as a listener that nobody serves would keep its callers waiting."""
        for link in (self._listener, *self._links.values()):
            link.close()

    def so_far(self) -> Tally:
        counts = sum((ledger.read_counts(file) for file, _ in self._ledgers.values()), self._tally.counts)
        return dataclasses.replace(self._tally, counts=counts)

    def finish(self) -> Tally:
        self.stop_listening()
        for name in list(self._ledgers):
            self._retire(name)
        if self._warden:
            self._warden.finish(self._tally.told)
            self._warden = None
        return self._tally

    def _answer(self, link: socket.socket) -> None:
        data, files, _, _ = socket.recv_fds(link, channel.MAX_MESSAGE_BYTES, 1, socket.MSG_CMSG_CLOEXEC)
        secret = channel.secret(self.address)
        if not hmac.compare_digest(data[: len(secret)], secret):  # a stranger, or a caller that was killed
            for file in files:
                os.close(file)
            return
        message, trace = json.loads(data[len(secret) :]), b""
        answer: object = None
        if "finding number" in message:
            number = message["finding number"]
            answer = self._arrivals[number] if number < len(self._arrivals) else None
        elif message.keys() & warden.QUESTIONS:
            self._warden = self._warden or warden.Warden(self._words)
            answer = self._warden.answer(message)
        elif message.get("full") in self._ledgers:
            file, timeline = self._ledgers[message["full"]]
            trace = ledger.read_trace(file)
            ledger.clear_trace(file)
        else:
            answer = self._note(message, files)
        with contextlib.suppress(ConnectionError):  # it was killed as it waited
            link.send(json.dumps(answer).encode(), socket.MSG_NOSIGNAL)
        if trace and self.on_trace:  # after the answer, so that the program goes on meanwhile
            self.on_trace(timeline.events(trace))

    def _note(self, message: Json, files: list[int]) -> bool:
        """Whether it brought a finding that is new."""
        tally = self._tally
        tally.driver = tally.driver or message.get("driver")
        tally.counts.update(message.get("counts", {}))
        if "start" in message:
            tally.starts[message["start"]] += 1
        if "ledger" in message:
            for name in [name for name, (file, _) in self._ledgers.items() if ledger.is_abandoned(file)]:
                self._retire(name)
            if files:
                self._ledgers[message["ledger"]] = files[0], Timeline(message["pid"])
            else:  # this process has too many open
                tally.counts["lost"] += 1
        tally.told.note(message)
        tally.known |= message.get("known", {})
        if not (finding := message.get("finding")):
            return False
        self._arrivals.append(finding)
        if is_new := tally.add_finding(finding, message["entry"]):
            self.on_finding()
        return is_new

    def _retire(self, name: str) -> None:
        file, timeline = self._ledgers.pop(name)
        self._tally.counts.update(ledger.read_counts(file))
        if self.on_trace:
            self.on_trace(timeline.events(ledger.read_trace(file)))
        os.close(file)
