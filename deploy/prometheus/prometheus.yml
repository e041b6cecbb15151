# A whole configuration. To add pmcd to yours, copy the job and the rule files.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording.yml
  - alerts.yml

scrape_configs:
  - job_name: pmc
    static_configs:
      - targets: ["127.0.0.1:9753"]
