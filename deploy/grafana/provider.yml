apiVersion: 1
providers:
  - name: vitalsd
    type: file
    options:
      path: /etc/vitalsd/dashboards
