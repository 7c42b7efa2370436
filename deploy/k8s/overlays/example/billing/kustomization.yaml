# A team's worker. The component adds its settings, probes, migration and security context.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: jobmesh

resources:
  - worker.yaml
  - scaling.yaml

components:
  - ../../../base/pod
