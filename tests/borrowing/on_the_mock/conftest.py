"""These tests use the device in-process. test_borrowing.py runs them beside the mock of an XPU build."""

import os

collect_ignore_glob = (
    [] if '"driver": "borrow"' in os.environ.get("TORCHPORT_SETTINGS", "") else ["test_*.py"]
)
