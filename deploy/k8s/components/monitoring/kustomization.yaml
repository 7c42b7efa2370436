# Scraping and alerts for the Prometheus Operator, and dashboards for Grafana's sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: jobmesh

resources:
  - pod-monitor.yaml
  - rules.yaml
  - ../../../grafana
