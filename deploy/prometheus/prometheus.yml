# Scrapes one gpuplane on this machine. Put GPUPLANE_METRICS_TOKEN in the file metrics-token, beside this one.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
scrape_configs:
  - job_name: gpuplane
    authorization:
      credentials_file: metrics-token
    static_configs:
      - targets: ["localhost:8000"]
