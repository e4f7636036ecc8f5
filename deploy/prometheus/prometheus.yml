# The target is the gateway of deploy/compose; list your own metrics addresses in its place.
# On Kubernetes the pods carry prometheus.io annotations; name their job alterscope.
global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: alterscope
    static_configs:
      - targets: ["gateway:12112"]
