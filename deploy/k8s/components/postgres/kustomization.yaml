# Three PostgreSQL servers with failover. Needs CloudNativePG 1.28 or later. It sets up no backups.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: jobmesh

resources:
  - cluster.yaml

patches:
  - path: credentials.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/name=jobmesh}
