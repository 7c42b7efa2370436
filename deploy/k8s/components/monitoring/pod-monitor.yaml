apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: jobmesh
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: jobmesh}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
