# Opens signed links, and no other part of the API, to the outside. Set the host in an overlay.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: jobmesh

resources:
  - ingress.yaml
