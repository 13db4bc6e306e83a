"""What deploy/ holds, parsed."""

import json

import yaml

from tests.support.programs import ROOT

DEPLOY = ROOT / "deploy"
RULE_FILES = sorted(DEPLOY.glob("rules/*.yml"))
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())


def load(path):
    return yaml.safe_load((DEPLOY / path).read_text())


def rules(*paths):
    return [rule for path in paths for group in load(path)["groups"] for rule in group["rules"]]
