"""The default monitor's progress bar."""

import sys

import pytest

from deduction_lab.patching.monitor import Monitor


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_progress_bar_needs_a_terminal(monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert Monitor().track_progress([1, 2], "patching").disable == (not is_terminal)
