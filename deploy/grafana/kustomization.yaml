apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: jobmesh

configMapGenerator:
  - name: jobmesh-dashboards
    files:
      - dashboards/overview.json
      - dashboards/queue.json
      - dashboards/failures.json
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
