global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts expect this job name. Scrape each router, not a balancer in front of them.
  - job_name: skillway
    authorization:
      # The key of a caller with the scope "metrics".
      credentials_file: metrics.key
    static_configs:
      - targets: ["router-1:7400", "router-2:7400"]
