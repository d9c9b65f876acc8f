apiVersion: 1

providers:
  - name: trueup
    folder: trueup
    type: file
    options:
      path: /etc/trueup/dashboards
