"""A real daemon against api/openapi.json."""

import subprocess
import sys

from tests.support import needs
from tests.support.programs import ROOT, environment

JOB = """
    v = vitalsd.vital("T")
    v.counter("c").labels(k="v").inc(); v.gauge("g").set(float("nan")); v.attr("a") << "text"
    v.histogram("h").observe(1e999); vitalsd.step()
"""


def test_schemathesis_finds_no_server_error_and_no_departure(start_daemon, start_program, tmp_path):
    needs.package("schemathesis")
    start_program(JOB + "    pause()")
    start_program(JOB + "    1 / 0").finish()
    (tmp_path / "token").write_text("secret")
    daemon = start_daemon("--token-file", tmp_path / "token", "--probe-size", 64)
    done = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", ROOT / "api/openapi.json"),
            *("--url", daemon.url, "--header", "Authorization: Bearer secret"),
            *("--checks", "all", "--seed", "1", "--max-examples", "10", "--no-shrink"),
        ],
        cwd=tmp_path,
        env=environment(NO_PROXY="*", no_proxy="*"),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "passed" in done.stdout
    assert "Traceback" not in daemon.log
