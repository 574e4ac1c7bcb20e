"""These use the device in-process. tests/test_virtual_card.py runs them."""

import os

collect_ignore_glob = [] if "TORCHPORT_SETTINGS" in os.environ else ["test_*.py"]
