"""Running programs as a user would."""

import shlex
import subprocess
import sys

from click.testing import CliRunner

from shardkit.cli import main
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


def in_process(command, status=0):
    """The output of a command line, run without the cost of a new interpreter."""
    done = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output
