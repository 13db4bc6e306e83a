"""Installs the hooks as an interpreter starts. `vitalsd run` puts this folder on PYTHONPATH.

Any Python on the machine may run this file, so it keeps to syntax that all of them can read.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]

if sys.version_info >= (3, 10) and "vitalsd" not in sys.modules:
    try:
        from importlib.machinery import PathFinder
        from importlib.util import module_from_spec

        # The folder that holds vitalsd holds its dependencies too, so it stays off sys.path.
        _spec = PathFinder.find_spec("vitalsd", [os.path.normpath(_here + "/../../..")])
        assert _spec is not None
        assert _spec.loader is not None
        _package = sys.modules["vitalsd"] = module_from_spec(_spec)
        _spec.loader.exec_module(_package)
        _package.instrument.install()
    except Exception as _error:  # noqa: BLE001 - the job and its own sitecustomize must still run
        sys.stderr.write("vitalsd: warning: this process has no hooks: " + repr(_error) + "\n")

_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise
    sys.modules["sitecustomize"] = _ours
