# For deploy/compose. A service's name resolves to each of its containers, so replicas are found too.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: jobmesh
    dns_sd_configs:
      - names: [api, dispatcher, email, images, videos, reports, webhooks, push]
        type: A
        port: 9464
        refresh_interval: 15s
    relabel_configs:
      - {source_labels: [__meta_dns_name], target_label: service}
