# Scrapes the daemon on this machine: prometheus --config.file=deploy/prometheus.yml
global:
  scrape_interval: 5s
  evaluation_interval: 5s
  external_labels:
    # Alerts link into this folder. Set it to the address at which your copy of docs/ is served.
    vitalsd_docs: docs

rule_files:
  - rules/*.yml

scrape_configs:
  - job_name: vitalsd # the rules and the dashboard know the daemons by this name
    static_configs:
      - targets: ["127.0.0.1:9480"]
