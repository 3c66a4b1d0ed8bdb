"""`kill -9` at random moments of a program's work on the disk; see tests/preload/kill_at.c."""

import random
import re
import signal

from conftest import BUILD, run


def killed_at(moment):
    return {"LD_PRELOAD": BUILD / "tests" / "libkill_at.so", "KILL_AT": moment}


def kills(command, moments, reset, env=None):
    """Runs the command whole, and then yields after each run that was killed.

    `reset` undoes a run. `moments` is the number of runs, or None for one at every change.
    """

    def attempt(moment, status):
        return run(*command, status=status, env=(env or {}) | killed_at(moment))

    changes = int(re.findall(r"^changes: (\d+)", attempt(0, 0).stderr, re.M)[-1])
    killed = 0
    for moment in random.sample(range(1, changes + 1), min(moments or changes, changes)):
        reset()
        print(f"killed at change {moment} of {changes}")
        status = attempt(moment, None).returncode
        assert status in (0, -signal.SIGKILL)  # a download's pieces vary in number
        killed += status != 0
        yield moment
    assert killed


def in_view(folder):
    """The bytes of each file that has no hidden part in its path."""
    files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {
        str(name): path.read_bytes()
        for name, path in files.items()
        if not any(part.startswith(".") for part in name.parts)
    }
