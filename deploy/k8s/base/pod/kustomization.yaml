# What all of Jobmesh's pods have in common. A team's worker takes it too: see overlays/example/billing.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: every-pod.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/name=jobmesh}
  - path: broker-client.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=jobmesh, app.kubernetes.io/component in (dispatcher, worker)
