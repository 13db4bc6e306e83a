"""Runs code in a new interpreter, for behaviour that happens once in a process."""

import os
import subprocess
import sys
import textwrap

_PRELUDE = "import os, sys, numpy as np, gpukernels as gk, vitalsd\n"


def run_script(code, **environment):
    """What the code printed. It inherits this process's GPU or stand-in."""
    done = subprocess.run(
        [sys.executable, "-c", _PRELUDE + textwrap.dedent(code)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
