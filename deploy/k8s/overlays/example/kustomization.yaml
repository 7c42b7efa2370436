# Everything at once, with a team's worker. Copy this folder, and keep the components that you want.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: jobmesh

resources:
  - ../../base
  - billing

components:
  - ../../components/postgres
  - ../../components/rabbitmq
  - ../../components/monitoring
  - ../../components/keda
  - ../../components/links-ingress

configMapGenerator:
  - name: jobmesh
    behavior: merge
    literals:
      - JOBMESH_EMAIL_FROM=Example <no-reply@example.com>
      - JOBMESH_PUBLIC_URL=https://downloads.example.com

patches:
  - target: {kind: Ingress, name: jobmesh-links}
    patch: |-
      - {op: replace, path: /spec/rules/0/host, value: downloads.example.com}
      - {op: replace, path: /spec/tls/0/hosts/0, value: downloads.example.com}

images:
  - {name: jobmesh/api, newName: registry.example.com/jobmesh/api}
  - {name: jobmesh/dispatcher, newName: registry.example.com/jobmesh/dispatcher}
  - {name: jobmesh/email-worker, newName: registry.example.com/jobmesh/email-worker}
  - {name: jobmesh/media-worker, newName: registry.example.com/jobmesh/media-worker}
  - {name: jobmesh/report-worker, newName: registry.example.com/jobmesh/report-worker}
  - {name: jobmesh/webhook-worker, newName: registry.example.com/jobmesh/webhook-worker}
  - {name: billing-worker, newName: registry.example.com/billing-worker}
