# One Redis that keeps its data. While it restarts, the nodes follow `redis.onOutage`.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: greenroom-redis
spec:
  serviceName: greenroom-redis
  replicas: 1
  selector:
    matchLabels: {app: greenroom-redis}
  template:
    metadata:
      labels: {app: greenroom-redis}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: redis:7
          args: [--appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: greenroom, key: redisPassword}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}
            periodSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: greenroom-redis
spec:
  clusterIP: None
  selector: {app: greenroom-redis}
  ports:
    - {name: redis, port: 6379}
