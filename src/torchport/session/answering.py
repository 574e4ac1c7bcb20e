"""Starting a dry run, and giving the answer where no `torchport run` stands around the program."""

import atexit
import dataclasses
import os
import sys

from torchport.errors import say
from torchport.report import answer, recorder
from torchport.report.outputs import Outputs
from torchport.report.sparing import ending
from torchport.session.inbox import Inbox
from torchport.settings import FileName, Settings


def begin_dry_run(settings: Settings) -> None:
    """Before the program's first line. Its children need only the guard."""
    say(f"this is a dry run: {answer.NOT_REAL}")
    if settings.world:  # as torchrun would start the first rank
        os.environ.update(RANK="0", LOCAL_RANK="0", GROUP_RANK="0", TORCHELASTIC_RUN_ID="dry-run")
        os.environ.update(WORLD_SIZE=str(settings.world), LOCAL_WORLD_SIZE=str(settings.devices))
        os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
        os.environ.setdefault("MASTER_PORT", "29500")
    ending.guard(settings.collectors)


def at_exit(settings: Settings, html: FileName | None) -> Settings:
    """Answers the settings with a collector in this process."""
    outputs = Outputs(None, None, html, dataclasses.replace(settings, check=False), lambda: settings.driver)
    inbox = Inbox()

    def finish(status: int = 0) -> int:
        if inbox.is_open():
            ending.stop_guarding()
            outputs.finish(inbox.close(), status == 0 and not hasattr(sys, "last_value"))
        return status

    atexit.register(finish)  # before the recorder's, so as to run after it
    recorder.before_hard_exit(finish)
    settings = dataclasses.replace(settings, collectors=(inbox.address,))
    if settings.dry_run:
        begin_dry_run(settings)
    return settings
