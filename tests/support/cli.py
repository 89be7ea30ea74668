"""Running programs as a user would."""

import subprocess
import sys

from tests.support.needs import ROOT


def python(*arguments, status=0, cwd=ROOT, timeout=170):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=timeout)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def shardkit_cli(*arguments, status=0, allows_traceback=False):
    done = python("-m", "shardkit", *arguments, status=status)
    assert allows_traceback or "Traceback" not in done.stderr
    return done
