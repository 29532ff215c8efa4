"""Marks for the tests that only some systems can run."""

import sys

import pytest

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell, signals, limits or links")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, /dev/full or Mesa")
needs_chromium = pytest.mark.skipif(sys.platform != "linux", reason="needs Debian's Chromium, with its SwiftShader")

BROWSERS = [None, pytest.param("chromium", marks=needs_chromium)]
