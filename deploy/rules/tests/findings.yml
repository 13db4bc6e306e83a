rule_files: [../findings.yml]

tests:
  - name: only a device's real, critical fault pages, and each finding raises one alert
    interval: 1m
    external_labels: {vitalsd_docs: /manual}
    input_series:
      - series: vitalsd_finding_active{instance="a", id="1", rule="device_lost", severity="critical", blame="device", device="GPU-0"}
        values: 1 1 stale
      - series: vitalsd_finding_active{instance="a", id="2", rule="throttled", severity="warning", blame="device", device="GPU-1"}
        values: 1 1 stale
      - series: vitalsd_finding_active{instance="a", id="3", rule="workload_crashed", severity="critical", blame="system", workload="eval"}
        values: 1 1 stale
      - series: vitalsd_finding_active{instance="a", id="4", rule="xid", severity="critical", blame="unknown", device="GPU-2"}
        values: 1 1 stale
      - series: vitalsd_finding_active{instance="a", id="5", rule="non_finite", severity="critical", blame="workload", workload="train"}
        values: 1 1 stale
      - series: vitalsd_finding_active{instance="a", id="6", rule="workload_stalled", severity="critical", blame="unknown", workload="tune"}
        values: 1 1 stale
      - series: vitalsd_finding_active{instance="a", id="7", rule="wrong_result", severity="critical", blame="device", device="GPU-3", drill="true"}
        values: 1 1 stale
    alert_rule_test:
      - alertname: VitalsdDeviceFault
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, rule: device_lost, blame: device, device: GPU-0}
            exp_annotations:
              summary: "device_lost on a: GPU-0 is at fault"
              runbook_url: /manual/findings.md#device_lost
      - alertname: VitalsdNodeProblem
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, rule: throttled, blame: device, device: GPU-1}
            exp_annotations:
              summary: "throttled on a (blame: device)"
              runbook_url: /manual/findings.md#throttled
          - exp_labels: {severity: warning, instance: a, rule: workload_crashed, blame: system, workload: eval}
            exp_annotations:
              summary: "workload_crashed on a (blame: system)"
              runbook_url: /manual/findings.md#workload_crashed
          - exp_labels: {severity: warning, instance: a, rule: xid, blame: unknown, device: GPU-2}
            exp_annotations:
              summary: "xid on a (blame: unknown)"
              runbook_url: /manual/findings.md#xid
      - alertname: VitalsdWorkloadProblem
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, rule: non_finite, blame: workload, workload: train}
            exp_annotations:
              summary: "non_finite in train on a (blame: workload)"
              runbook_url: /manual/findings.md#non_finite
          - exp_labels: {severity: info, instance: a, rule: workload_stalled, blame: unknown, workload: tune}
            exp_annotations:
              summary: "workload_stalled in tune on a (blame: unknown)"
              runbook_url: /manual/findings.md#workload_stalled
      - alertname: VitalsdDrill
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, rule: wrong_result, blame: device, device: GPU-3, drill: "true"}
            exp_annotations:
              summary: A drill on a raised wrong_result
              runbook_url: /manual/findings.md#wrong_result
    promql_expr_test:
      - expr: ALERTS
        eval_time: 2m
        exp_samples: []

  - name: two findings of one rule on one device page once, and links default to docs/
    interval: 1m
    input_series:
      - series: vitalsd_finding_active{instance="a", id="1", rule="xid", severity="critical", blame="device", device="GPU-0"}
        values: "1"
      - series: vitalsd_finding_active{instance="a", id="2", rule="xid", severity="critical", blame="device", device="GPU-0"}
        values: "1"
    alert_rule_test:
      - alertname: VitalsdDeviceFault
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, rule: xid, blame: device, device: GPU-0}
            exp_annotations:
              summary: "xid on a: GPU-0 is at fault"
              runbook_url: docs/findings.md#xid
