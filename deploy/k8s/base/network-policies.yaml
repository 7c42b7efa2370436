# Jobmesh's pods take no connection but these. Policies add up, so an overlay can admit more.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: jobmesh-callers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: jobmesh, app.kubernetes.io/component: api}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {jobmesh/caller: "true"}
        - namespaceSelector:
            matchLabels: {jobmesh/caller: "true"}
      ports:
        - port: 8000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: jobmesh-metrics
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: jobmesh}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
        - namespaceSelector:
            matchLabels: {jobmesh/scraper: "true"}
      ports:
        - port: 9464
