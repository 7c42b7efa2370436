apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: migrate
          env:
            - name: JOBMESH_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: jobmesh-postgres-app, key: uri}
      containers:
        - name: jobmesh
          env:
            - name: JOBMESH_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: jobmesh-postgres-app, key: uri}
