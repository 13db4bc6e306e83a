"""Nothing here starts a container. These hold the files to each other."""

import re
import tomllib
from pathlib import PurePosixPath

from tests.deploy.files import DEPLOY, load
from tests.support.programs import ROOT

SERVICES = load("compose.yaml")["services"]


def mounted(service):
    """The clone's files and folders, by where the service sees them."""
    pairs = (volume.split(":")[:2] for volume in SERVICES[service]["volumes"])
    found = {PurePosixPath(to): DEPLOY / source for source, to in pairs if source.startswith(".")}
    assert all(path.exists() for path in found.values())  # Docker would mount an empty folder
    return found


def flag(name):
    return dict(word.split("=") for word in SERVICES["prometheus"]["command"])[name]


def test_the_build_context_has_all_that_the_wheel_is_made_of():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    let_in = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert {"pyproject.toml", project["project"]["readme"], *packages} == set(let_in)
    extra = re.search(r"ARG CUDA_EXTRA=(\w+)", (DEPLOY / "Dockerfile").read_text())[1]
    assert extra in project["project"]["optional-dependencies"]


def test_prometheus_finds_its_configuration_and_rules():
    files, config = mounted("prometheus"), PurePosixPath(flag("--config.file"))
    (pattern,) = load(files[config])["rule_files"]
    rules = config.parent / pattern
    assert list(files[rules.parent].glob(rules.name))


def test_grafana_finds_prometheus_and_the_dashboard():
    files = mounted("grafana")
    provisioned = {to.parent.name: load(path) for to, path in files.items() if to.suffix == ".yml"}
    (source,) = provisioned["datasources"]["datasources"]
    assert source["url"] == f"http://{flag('--web.listen-address')}"
    (provider,) = provisioned["dashboards"]["providers"]
    shown = [path for to, path in files.items() if str(to.parent) == provider["options"]["path"]]
    assert shown == [DEPLOY / "grafana/dashboard.json"]
