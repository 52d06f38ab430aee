"""Kills `apply` and `--undo` at line after line, and checks that the old flags can always be restored.

It forks for each kill, so it runs in a process of its own: python -m tests.formats.killed_apply SET RUN
"""

import itertools
import os
import signal
import sys
from pathlib import Path

import numpy as np

from radioray.formats.measurement_set import flag_layers, versions
from radioray.runs.apply import apply
from tests.formats.made_sets import flat


def is_killed(run, undo, n_lines):
    """Run in a child that gets SIGKILL as it first reaches the nth of the writer's lines, if any."""
    seen = set()

    def trace(frame, event, _):
        if frame.f_code.co_filename not in (flag_layers.__file__, versions.__file__):
            return None
        seen.add((frame.f_code.co_filename, frame.f_lineno))
        if len(seen) == n_lines:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    if not (child := os.fork()):
        sys.settrace(trace)
        os._exit(len(apply(run, undo).errors))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


def main(path, run, step=4, is_killed=is_killed):
    flag_layers.BLOCK_PIXELS = 4000
    old, data = flat(path), flat(path, "DATA")
    assert not apply(run).errors
    new, n_kills = flat(path), 0
    for undo in (False, True):
        for point in itertools.count(1, step):
            assert not apply(run, not undo).errors
            assert (flat(path) == (new if undo else old)).all()
            if not is_killed(run, undo, point):
                break
            n_kills += 1
            assert (old <= flat(path)).all()
            if n_kills % 2:  # Otherwise the next round goes back from where the kill left off.
                assert not apply(run, undo).errors
                assert (flat(path) == (old if undo else new)).all()
    np.testing.assert_array_equal(flat(path, "DATA"), data)
    print(n_kills)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
