# The Secret trueup-console needs DATABASE_URL, with no role or password, and a STRIPE_API_KEY that can only read.
# Behind a proxy, add TRUEUP_CONSOLE_URL.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trueup-console
spec:
  # Only the pod that signed a person in knows them, so there is never a second, even during a rollout.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: trueup, app.kubernetes.io/component: console}
  strategy:
    type: Recreate
  template:
    metadata:
      labels: {app.kubernetes.io/name: trueup, app.kubernetes.io/component: console}
    spec:
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false # Or the Service below would set TRUEUP_CONSOLE_PORT.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trueup
          image: registry.example.com/trueup:0.1.0
          args: [console]
          envFrom:
            - secretRef: {name: trueup-console}
          ports:
            - {name: console, containerPort: 9465}
          startupProbe:
            httpGet: {path: /healthz, port: console}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: console}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: console} # It stays ready without Postgres, so that its pages can say so.
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: trueup-console
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/name: trueup, app.kubernetes.io/component: console}
  ports:
    - {name: console, port: 9465, targetPort: console}
