rule_files: [../silence.yml]

tests:
  - name: a daemon that stays down is silent; a restart and another exporter are not
    interval: 1m
    input_series:
      - {series: 'up{job="vitalsd", instance="dead"}', values: 1 0x10}
      - {series: 'up{job="vitalsd", instance="restarted"}', values: 1x4 0 0 1x4}
      - {series: 'up{job="node", instance="other"}', values: 0x10}
    alert_rule_test:
      - alertname: VitalsdDaemonSilent
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: vitalsd, instance: dead}
            exp_annotations:
              summary: The daemon on dead does not answer
              runbook_url: docs/alerts.md#vitalsddaemonsilent

  - name: a source that stops is silent, unless it is NVML during a pause
    interval: 1m
    input_series:
      - {series: 'vitalsd_source_age_seconds{instance="well", source="nvml"}', values: 1x15}
      - {series: 'vitalsd_source_age_seconds{instance="mismatch", source="nvml"}', values: 0+60x15}
      - {series: 'vitalsd_paused{instance="mismatch"}', values: 0x15}
      - {series: 'vitalsd_source_age_seconds{instance="paused", source="nvml"}', values: 0+60x15}
      - {series: 'vitalsd_paused{instance="paused"}', values: 1x15}
      - {series: 'vitalsd_source_age_seconds{instance="stuck", source="workloads"}', values: 0+60x15}
    alert_rule_test:
      - {alertname: VitalsdSourceSilent, eval_time: 10m, exp_alerts: []}
      - alertname: VitalsdSourceSilent
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: mismatch, source: nvml}
            exp_annotations:
              summary: The nvml source on mismatch has stopped giving data
              runbook_url: docs/alerts.md#vitalsdsourcesilent
          - exp_labels: {severity: warning, instance: stuck, source: workloads}
            exp_annotations:
              summary: The workloads source on stuck has stopped giving data
              runbook_url: docs/alerts.md#vitalsdsourcesilent

  - name: a driver that never worked is silent, and a node with no GPU is not
    interval: 1m
    input_series:
      - {series: 'vitalsd_source_state{instance="broken", source="nvml", state="down"}', values: 1x6}
      - {series: 'vitalsd_source_state{instance="cpu", source="nvml", state="absent"}', values: 1x6}
    alert_rule_test:
      - alertname: VitalsdSourceSilent
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: broken, source: nvml}
            exp_annotations:
              summary: The nvml source on broken has stopped giving data
              runbook_url: docs/alerts.md#vitalsdsourcesilent

  - name: probes are silent only where they should repeat
    interval: 1m
    input_series:
      - {series: 'vitalsd_probe_interval_seconds{instance="well"}', values: 600x40}
      - {series: 'vitalsd_probe_last_round_timestamp_seconds{instance="well"}', values: 0x9 600x9 1200x9 1800x10}
      - {series: 'vitalsd_probe_interval_seconds{instance="stopped"}', values: 600x40}
      - {series: 'vitalsd_probe_last_round_timestamp_seconds{instance="stopped"}', values: 0x40}
      - {series: 'vitalsd_probe_interval_seconds{instance="never"}', values: 600x40}
      - {series: 'vitalsd_probe_last_round_timestamp_seconds{instance="once"}', values: 0x40}
      - {series: 'vitalsd_probe_interval_seconds{instance="paused"}', values: 600x40}
      - {series: 'vitalsd_probe_last_round_timestamp_seconds{instance="paused"}', values: 0x40}
      - {series: 'vitalsd_paused{instance="paused"}', values: 1x40}
    alert_rule_test:
      - {alertname: VitalsdProbesSilent, eval_time: 9m, exp_alerts: []}
      - alertname: VitalsdProbesSilent
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stopped}
            exp_annotations:
              summary: stopped has stopped trying to run its probes
              runbook_url: docs/alerts.md#vitalsdprobessilent
          - exp_labels: {severity: warning, instance: never}
            exp_annotations:
              summary: never has stopped trying to run its probes
              runbook_url: docs/alerts.md#vitalsdprobessilent
