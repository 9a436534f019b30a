"""The alert rules, under Prometheus's own tool and against the metrics that the binary serves."""

import json
import re
import subprocess

import pytest
import yaml
from harness import Spanseal
from pods import fetch
from processes import REPOSITORY

RULES = REPOSITORY / "deploy/prometheus/alerts.yaml"

# For each alert, a sample a minute of each metric: while all is well, and while it is not.
SERIES = {
    "SpansealStoreDown": {"store_up": ("1x20", "0x20")},
    "SpansealLedgerHalted": {"ledger_halted": ("0x20", "1x20")},
    "SpansealSealingBehind": {"oldest_due_run_seconds": ("1x20", "0+60x20")},
    "SpansealRunsSetAside": {"set_aside_runs": ("0x20", "2x20")},
    "SpansealRequestsRefused": {"refused_requests_total": ("5x20", "0+3x20")},
    "SpansealSpansRefused": {"refused_items_total": ("5x20", "5x10 6x10")},
    "SpansealQueueFilling": {
        "queue_bytes": ("10x20", "60x20"),
        "queue_capacity_bytes": ("100x20", "100x20"),
    },
    "SpansealCopiesSetAside": {"set_aside_bytes": ("0x20", "9x20")},
    "SpansealCopiesLost": {"forward_dropped_bytes_total": ("0x20", "0x10 9x10")},
    "SpansealWitnessBehind": {"witness_lag_seconds": ("2x20", "300+60x20")},
    "SpansealDeliveryBehind": {
        "delivery_lag_seconds": ("1x20", "300+60x20"),
        "delivery_backlog_bundles": ("5x20", "5x20"),
    },
}


def rules():
    return yaml.safe_load(RULES.read_text())["groups"][0]["rules"]


@pytest.fixture
def page(make):
    """The metrics of a server that has everything configured. Its peers are down."""
    spanseal = make(Spanseal, "spanseal")
    nowhere = f"http://{spanseal.new_address()}"
    spanseal.config |= {
        "delivery": {"folder": "outbox"},
        "ledger": {"timestamp_authorities": [{"endpoint": nowhere}]},
    }
    spanseal.serve("--forward", nowhere)
    return fetch(f"http://{spanseal.api}/metrics").text


def test_promtool_accepts_the_rules_and_the_metrics(page):
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)


def test_the_rules_and_the_manual_name_only_metrics_that_exist(page):
    served = set(re.findall(r"^spanseal_\w+", page, re.MULTILINE))
    assert set(re.findall(r"spanseal_\w+", RULES.read_text())) - served == set()
    manual = (REPOSITORY / "docs/kubernetes.md").read_text()
    assert set(re.findall(r"`(spanseal_\w+)`", manual.split("## Metrics")[1])) == served
    assert [rule["alert"] for rule in rules() if rule["alert"] not in manual] == []


@pytest.mark.parametrize("alert", [rule["alert"] for rule in rules()])
def test_each_alert_fires_on_its_fault_and_not_before(alert, tmp_path):
    def case(faulty):
        series = [
            {"series": f'spanseal_{name}{{instance="a"}}', "values": values[faulty]}
            for name, values in SERIES[alert].items()
        ]
        firing = {
            "expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)',
            "eval_time": "20m",
            "exp_samples": [{"labels": "{}", "value": faulty}],
        }
        return {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}

    tests = tmp_path / "tests.yaml"
    tests.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case(0), case(1)]}))
    subprocess.run(["promtool", "test", "rules", tests], check=True)
