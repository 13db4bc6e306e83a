import socket
from pathlib import Path

import pytest

from tests.support.programs import run_vitalsd
from vitalsd.node.settings import StartError, load


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    config = tmp_path / "vitalsd.toml"
    config.write_bytes(b'\xef\xbb\xbfport = 1\r\nretain = 1\r\ninterval = 1.5\r\nstate_dir = "~/s"')
    monkeypatch.setenv("VITALSD_PORT", "2")
    monkeypatch.setenv("VITALSD_RETAIN", "2")
    settings = load({"port": "3", "retain": None}, config)
    assert (settings.port, settings.retain, settings.interval) == (3, 2, 1.5)
    assert settings.state_dir == Path.home() / "s"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot = 1", "no setting 'prot'"),
        ("port = 70000", r"port in \S+ cannot be 70000"),
        ("interval = nan", r"interval in \S+ cannot be nan"),
        ("port: 1", "not valid TOML.*line 1"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(StartError, match=message):
        load({}, tmp_path / "c.toml")


def _refusal(*arguments, **variables):
    done = run_vitalsd(*arguments, **variables)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


def test_a_start_that_cannot_work_says_why_in_one_line(start_daemon, tmp_path):
    assert "VITALSD_PORT cannot be 'x'" in _refusal("serve", VITALSD_PORT="x")
    (tmp_path / "file").touch()
    assert "--state-dir" in _refusal("serve", "--port", 0, "--state-dir", tmp_path / "file/below")
    port = start_daemon().url.rpartition(":")[2]
    assert f"port {port} is in use" in _refusal("serve", "--port", port)
    assert "another daemon" in _refusal("serve", "--port", 0)


def test_a_command_with_no_daemon_says_how_to_start_one():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "vitalsd serve" in _refusal("vitals", VITALSD_PORT=unused.getsockname()[1])
