apiVersion: apps/v1
kind: Deployment
metadata:
  name: alterscope-gateway
spec:
  replicas: 1
  strategy: {type: Recreate}  # a spool has one gateway
  selector:
    matchLabels: {app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/component: gateway}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      containers:
        - name: alterscope
          image: alterscope
          command: [alterscope, gateway, --config=/mnt/config/gateway.toml]
          envFrom:
            - configMapRef: {name: alterscope}
          ports:
            - {name: dicom, containerPort: 11112}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            grpc: {port: 8081}
            periodSeconds: 3
          livenessProbe:
            grpc: {port: 8081, service: liveness}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: tls, mountPath: /mnt/tls, readOnly: true}
            - {name: config, mountPath: /mnt/config, readOnly: true}
            - {name: spool, mountPath: /mnt/spool}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: alterscope-tls, defaultMode: 0440}
        - name: config
          configMap: {name: alterscope-gateway}
        - name: spool
          persistentVolumeClaim: {claimName: alterscope-spool}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: alterscope-gateway
spec:
  selector: {app.kubernetes.io/component: gateway}
  ports:
    - {name: dicom, port: 11112}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: alterscope-spool
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
