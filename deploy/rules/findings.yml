# Each open finding raises exactly one of these. The daemon has already waited to be sure, so none
# has a `for`. An alert's severity replaces the finding's: a job's critical bug must page nobody.
groups:
  - name: vitalsd-findings
    rules:
      - alert: VitalsdDeviceFault
        expr: |
          max without (id, severity) (
            vitalsd_finding_active{drill="", blame="device", severity="critical"}
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.rule }} on {{ $labels.instance }}: {{ or $labels.device `a device` }} is at fault"
          runbook_url: "{{ or $externalLabels.vitalsd_docs `docs` }}/findings.md#{{ $labels.rule }}"

      - alert: VitalsdNodeProblem
        expr: |
          max without (id, severity) (
            vitalsd_finding_active{drill="", blame="device", severity!="critical"}
            or vitalsd_finding_active{drill="", blame="system"}
            or vitalsd_finding_active{drill="", blame=~"workload|unknown", workload=""}
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.rule }} on {{ $labels.instance }} (blame: {{ $labels.blame }})"
          runbook_url: "{{ or $externalLabels.vitalsd_docs `docs` }}/findings.md#{{ $labels.rule }}"

      - alert: VitalsdWorkloadProblem
        expr: |
          max without (id, severity) (
            vitalsd_finding_active{drill="", blame=~"workload|unknown", workload!=""}
          )
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.rule }} in {{ $labels.workload }} on {{ $labels.instance }} (blame: {{ $labels.blame }})"
          runbook_url: "{{ or $externalLabels.vitalsd_docs `docs` }}/findings.md#{{ $labels.rule }}"

      - alert: VitalsdDrill
        expr: max without (id, severity) (vitalsd_finding_active{drill="true"})
        labels:
          severity: info
        annotations:
          summary: "A drill on {{ $labels.instance }} raised {{ $labels.rule }}"
          runbook_url: "{{ or $externalLabels.vitalsd_docs `docs` }}/findings.md#{{ $labels.rule }}"
