apiVersion: 1
providers:
  - name: jobmesh
    folder: Jobmesh
    type: file
    options: {path: /etc/grafana/dashboards}
