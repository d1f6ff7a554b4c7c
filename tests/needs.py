"""What pip cannot install. A test that lacks it is skipped with the command to run, except in CI, where it fails."""

import os
import shutil
from ctypes.util import find_library
from importlib.util import find_spec

import pytest


def need(found, remedy):
    if not found:
        (pytest.fail if os.environ.get("DPDT_TEST_EVERYTHING") else pytest.skip)(remedy)
    return found


def chromium():
    return need(shutil.which("chromium"), "needs a browser: sudo apt-get install chromium")


def renderer():
    return need(find_library("OSMesa"), "needs a renderer: sudo apt-get install libosmesa6")


def d4rl_catalogue():
    return need(find_spec("d4rl"), "needs D4RL's catalogue: pip install --no-deps d4rl")


def openpi_client():
    return need(find_spec("openpi_client"), "needs openpi's client: pip install --no-deps openpi-client")
