# Add these to Prometheus's own file, with your nodes as the targets.
rule_files:
  - /etc/prometheus/bpftrace-prof/alerts.yml

scrape_configs:
  - job_name: bpftrace-prof
    # Keep this under the agent's --linger, so that a job's last values are scraped.
    scrape_interval: 15s
    scheme: https
    authorization:
      credentials_file: /etc/prometheus/bpftrace-prof/token
    tls_config:
      ca_file: /etc/prometheus/bpftrace-prof/ca.pem
    static_configs:
      - targets: ["node01:9477", "node02:9477"]
