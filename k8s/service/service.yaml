apiVersion: apps/v1
kind: Deployment
metadata:
  name: alterscope
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      terminationGracePeriodSeconds: 40
      containers:
        - name: alterscope
          image: alterscope
          command: [alterscope, serve, $(SERVICE), --host=0.0.0.0, --port=50051, --metrics-port=9090, --health-port=8081]
          env:
            - name: SERVICE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['app.kubernetes.io/component']"}
            - name: ALTERSCOPE_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          envFrom:
            - configMapRef: {name: alterscope}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            grpc: {port: 8081}
            periodSeconds: 3
          startupProbe:
            grpc: {port: 8081, service: liveness}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            grpc: {port: 8081, service: liveness}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 6Gi}
          volumeMounts:
            - {name: tls, mountPath: /mnt/tls, readOnly: true}
            - {name: bundles, mountPath: /mnt/bundles, readOnly: true}
            - {name: cache, mountPath: /mnt/cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: alterscope-tls, defaultMode: 0440}
        - name: bundles
          persistentVolumeClaim: {claimName: alterscope-bundles, readOnly: true}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
# Headless, so that callers see every replica and balance their calls, not their connections.
apiVersion: v1
kind: Service
metadata:
  name: alterscope
spec:
  clusterIP: None
  ports:
    - {name: grpc, port: 50051}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: alterscope
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: alterscope}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: alterscope
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {}
