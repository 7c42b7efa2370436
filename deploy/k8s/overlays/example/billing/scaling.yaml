apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: jobmesh-billing
spec:
  scaleTargetRef: {name: jobmesh-billing}
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: prometheus
      metadata:
        threshold: "20"
        query: >-
          max(jobmesh_queue_depth{namespace="jobmesh", queue="billing"} * (1 - jobmesh_queue_paused)
          + jobmesh_jobs_running)
