import socket
from pathlib import Path

import pytest

from tests.support.programs import run_vitalsd
from vitalsd.node.settings import StartError, check_variables, load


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


@pytest.mark.parametrize(
    ("slip", "meant"),
    [("PROT", "PORT"), ("DRI", "DIR"), ("STALLAFTER", "STALL_AFTER"), ("TLS_CRT", "TLS_CERT")],
)
def test_a_misspelt_variable_is_refused_with_a_suggestion(monkeypatch, slip, meant):
    monkeypatch.setenv(f"VITALSD_{slip}", "1")
    with pytest.raises(StartError, match=rf"VITALSD_{slip} .* VITALSD_{meant}\?"):
        check_variables()


def test_the_registrys_the_hooks_and_kubernetes_variables_are_no_settings(monkeypatch):
    ours = ["WORKLOAD", "RUN", "PARENT", "STACKS", "FLOPS_PER_STEP", "SUPERVISOR"]
    links = ["SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT_9480_TCP_PORT"]
    for name in ours + links:
        monkeypatch.setenv(f"VITALSD_{name}", "1")
    for name in ("PORT", "UI_PORT", "PORT_9480_TCP"):
        monkeypatch.setenv(f"VITALSD_{name}", "tcp://192.0.2.1:80")
    check_variables()
    assert load({}).port == 9480


@pytest.mark.parametrize(
    ("flags", "variables", "named"),
    [
        ((), {"VITALSD_INTERVL": 1}, "VITALSD_INTERVAL?"),
        (("--dir", "/proc/self"), {}, "/proc/self"),
        (("--state-dir", "/proc/self"), {}, "/proc/self"),
        (("--tls-cert", "/nowhere.pem"), {}, "/nowhere.pem"),
        (("--tls-key", "/nowhere.pem"), {}, "tls_cert"),
        (("--allowed-hosts", "http://node:80"), {}, "--allowed-hosts"),
    ],
)
def test_serve_names_what_stops_it(flags, variables, named):
    assert named in _refusal("serve", "--port", 0, *flags, **variables)


@pytest.mark.parametrize(("words", "named"), [("serve --prot 1", "--port"), ("ack", "ack --help")])
def test_a_usage_error_is_one_line(words, named):
    done = run_vitalsd(*words.split())
    (line,) = done.stderr.splitlines()
    assert (done.returncode, named in line) == (2, True)
