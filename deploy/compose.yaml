# One machine's daemon, Prometheus and Grafana: docker compose -f deploy/compose.yaml up --build
# All three share the host's network and listen on its loopback alone.
name: vitalsd

x-vitalsd: &vitalsd
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      CUDA_EXTRA: ""
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Docker makes a missing /run/vitalsd for root alone.
  share-segments:
    <<: *vitalsd
    user: "0"
    cap_add: [CHOWN, FOWNER, FSETID]
    network_mode: none
    entrypoint: [sh, -ec, "chown 9480:9480 /run/vitalsd; chmod 3777 /run/vitalsd"]
    volumes:
      - /run/vitalsd:/run/vitalsd

  vitalsd:
    <<: *vitalsd
    depends_on:
      share-segments:
        condition: service_completed_successfully
    network_mode: host
    pid: host # NVML gives the host's PIDs
    restart: on-failure # not at boot, when /run/vitalsd is gone and share-segments does not run
    tmpfs: [/tmp]
    volumes:
      - /run/vitalsd:/run/vitalsd
      - state:/var/lib/vitalsd
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get("http://127.0.0.1:9480/readyz", trust_env=False).raise_for_status()
      interval: 30s
      start_period: 60s

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/vitalsd/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    network_mode: host
    restart: on-failure
    volumes:
      - ./prometheus.yml:/etc/vitalsd/prometheus.yml:ro
      - ./rules:/etc/vitalsd/rules:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/vitalsd/dashboards/vitalsd.json
    network_mode: host
    restart: on-failure
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/vitalsd.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/vitalsd.yml:ro
      - ./grafana/dashboard.json:/etc/vitalsd/dashboards/vitalsd.json:ro
      - grafana:/var/lib/grafana

volumes:
  state:
  prometheus:
  grafana:
