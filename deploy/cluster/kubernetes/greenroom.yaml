# Three nodes behind a Service. They need the ConfigMap and the Secret that docs/guides/cluster.md makes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: greenroom
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  minReadySeconds: 5
  selector:
    matchLabels: {app: greenroom}
  template:
    metadata:
      labels: {app: greenroom}
    spec:
      # The pause below, `timeouts.drain`, and time for the servers to end.
      terminationGracePeriodSeconds: 75
      # A stdio server could read the token.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: greenroom}
      containers:
        - name: greenroom
          # Build deploy/Dockerfile, push it to your registry, and name it here.
          image: registry.example.com/greenroom:latest
          ports:
            - {name: http, containerPort: 7330}
          env:
            - name: GREENROOM_SECRET_KEY
              valueFrom:
                secretKeyRef: {name: greenroom, key: secretKey}
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: greenroom, key: redisPassword}
            - name: REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@greenroom-redis:6379
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          # It holds while Redis is down, which a restart would not cure.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            # Requests keep coming until every proxy has heard that the pod is going.
            preStop:
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/greenroom, readOnly: true}
            - {name: data, mountPath: /var/lib/greenroom}
            - {name: home, mountPath: /var/lib/greenroom-home}
      volumes:
        - {name: config, configMap: {name: greenroom}}
        - {name: data, emptyDir: {}}
        - {name: home, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: greenroom
spec:
  selector: {app: greenroom}
  sessionAffinity: None
  ports:
    - {name: http, port: 7330, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: greenroom
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: greenroom}
