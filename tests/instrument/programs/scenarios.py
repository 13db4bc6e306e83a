"""Runs each of a program's checks in a fork of its own, so that torch is imported only once."""

import os
import re
import sys
import traceback

import vitalsd


def read():
    """This process's vitals. Numbers are floats, and a timer is its count and its sum."""
    found = {}
    for line in vitalsd.read_vitals().splitlines():
        name, value = line.removeprefix("[TORCH_VITAL] ").split("\t\t ")
        if timer := re.fullmatch(r"count=(\S+) sum=(\S+)", value):
            found[name] = float(timer[1]), float(timer[2])
        else:
            found[name] = float(value) if re.fullmatch(r"[-+\d.e]+|nan|inf", value) else value
    return found


def run_checks(namespace):
    for name, check in list(namespace.items()):
        if name.startswith("check_"):
            if not (pid := os.fork()):
                os._exit(_passes(check))
            print("failed" if os.waitpid(pid, 0)[1] else "passed", name, flush=True)


def _passes(check):
    try:
        expects_failure = check()
        off = [name for name in read() if name.startswith("Hooks.off")]
        assert expects_failure or not off, read()
    except BaseException:  # noqa: BLE001 - the fork must not go on to the other checks
        traceback.print_exc()
        print(vitalsd.read_vitals(), file=sys.stderr, flush=True)
        return 1
    return 0
