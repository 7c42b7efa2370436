# Three RabbitMQ nodes, so that a quorum queue outlives the loss of one. Needs the RabbitMQ Cluster Operator.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: jobmesh

resources:
  - cluster.yaml

patches:
  - path: credentials.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=jobmesh, app.kubernetes.io/component in (dispatcher, worker)
