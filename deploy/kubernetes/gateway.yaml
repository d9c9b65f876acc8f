# The Secret trueup-gateway needs DATABASE_URL, as the gateway's own role, and STRIPE_WEBHOOK_SECRET.
# preStop.sleep needs Kubernetes 1.30 or newer.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trueup-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: trueup, app.kubernetes.io/component: gateway}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trueup, app.kubernetes.io/component: gateway}
    spec:
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: trueup, app.kubernetes.io/component: gateway}
      containers:
        - name: trueup
          image: registry.example.com/trueup:0.1.0
          args: [gateway]
          envFrom:
            - secretRef: {name: trueup-gateway}
          ports:
            - {name: webhooks, containerPort: 8080}
            - {name: admin, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 5 # It answers 503 by itself after 2 s.
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          lifecycle:
            preStop:
              sleep: {seconds: 5} # Until the Service has stopped sending to this pod.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trueup-gateway
spec:
  maxUnavailable: 1
  # While Postgres is away no pod is ready, and that must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: trueup, app.kubernetes.io/component: gateway}
---
apiVersion: v1
kind: Service
metadata:
  name: trueup
spec:
  selector: {app.kubernetes.io/name: trueup, app.kubernetes.io/component: gateway}
  ports:
    - {name: webhooks, port: 80, targetPort: webhooks}
