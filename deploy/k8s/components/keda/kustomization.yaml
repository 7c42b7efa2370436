# Scales each queue's workers. Needs KEDA, and a Prometheus that scrapes the dispatchers.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: jobmesh

resources:
  - scaled-objects.yaml

patches:
  - target: {kind: ScaledObject, name: jobmesh-.*}
    patch: |-
      - op: add
        path: /spec/triggers/0/metadata/serverAddress
        value: http://prometheus-operated.monitoring.svc:9090
      # With no dispatcher there is no figure. That must keep the replicas, not read as an empty queue.
      - op: add
        path: /spec/triggers/0/metadata/ignoreNullValues
        value: "false"
