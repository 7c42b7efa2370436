apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: jobmesh
          env:
            - name: JOBMESH_BROKER_URL
              valueFrom:
                secretKeyRef: {name: jobmesh, key: JOBMESH_BROKER_URL}
            - name: JOBMESH_RESULT_BACKEND
              valueFrom:
                secretKeyRef: {name: jobmesh, key: JOBMESH_RESULT_BACKEND, optional: true}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 10
