# Each queue gets one replica for every `threshold` jobs that wait or run. A paused queue's waiting jobs don't count.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: jobmesh-email
spec:
  scaleTargetRef: {name: jobmesh-email}
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: prometheus
      metadata:
        threshold: "500"
        query: >-
          max(jobmesh_queue_depth{namespace="jobmesh", queue="email"} * (1 - jobmesh_queue_paused)
          + jobmesh_jobs_running)
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: jobmesh-images
spec:
  scaleTargetRef: {name: jobmesh-images}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: prometheus
      metadata:
        threshold: "20"
        query: >-
          max(jobmesh_queue_depth{namespace="jobmesh", queue="images"} * (1 - jobmesh_queue_paused)
          + jobmesh_jobs_running)
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: jobmesh-videos
spec:
  scaleTargetRef: {name: jobmesh-videos}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: prometheus
      metadata:
        threshold: "1"
        query: >-
          max(jobmesh_queue_depth{namespace="jobmesh", queue="videos"} * (1 - jobmesh_queue_paused)
          + jobmesh_jobs_running)
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: jobmesh-reports
spec:
  scaleTargetRef: {name: jobmesh-reports}
  minReplicaCount: 1
  maxReplicaCount: 6
  triggers:
    - type: prometheus
      metadata:
        threshold: "6"
        query: >-
          max(jobmesh_queue_depth{namespace="jobmesh", queue="reports"} * (1 - jobmesh_queue_paused)
          + jobmesh_jobs_running)
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: jobmesh-webhooks
spec:
  scaleTargetRef: {name: jobmesh-webhooks}
  minReplicaCount: 1
  maxReplicaCount: 6
  triggers:
    - type: prometheus
      metadata:
        threshold: "500"
        query: >-
          max(jobmesh_queue_depth{namespace="jobmesh", queue="webhooks"} * (1 - jobmesh_queue_paused)
          + jobmesh_jobs_running)
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: jobmesh-push
spec:
  scaleTargetRef: {name: jobmesh-push}
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: prometheus
      metadata:
        threshold: "500"
        query: >-
          max(jobmesh_queue_depth{namespace="jobmesh", queue="push"} * (1 - jobmesh_queue_paused)
          + jobmesh_jobs_running)
