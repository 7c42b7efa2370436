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
                secretKeyRef: {name: jobmesh-rabbitmq-default-user, key: connection_string}
