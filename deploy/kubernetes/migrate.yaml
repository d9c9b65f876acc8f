# Run it with `kubectl create` to install, and for an upgrade once the workers and gateways are scaled to 0.
# The ConfigMap trueup-plans holds plans.toml.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: trueup-migrate-
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels: {app.kubernetes.io/name: trueup, app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: migrate
          image: registry.example.com/trueup:0.1.0
          args: [migrate]
          envFrom:
            - secretRef: {name: trueup-worker}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: plans
          image: registry.example.com/trueup:0.1.0
          args: [plans, apply, /etc/trueup/plans.toml]
          envFrom:
            - secretRef: {name: trueup-worker}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: plans, mountPath: /etc/trueup, readOnly: true}
      volumes:
        - name: plans
          configMap: {name: trueup-plans}
