global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - /etc/prometheus/alerts.yml

scrape_configs:
  # The rules and the dashboards select this name.
  - job_name: trueup
    static_configs:
      - targets: ["gateway:9464", "worker-1:9464", "worker-2:9464"]
