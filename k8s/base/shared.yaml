apiVersion: v1
kind: Namespace
metadata:
  name: alterscope
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: alterscope-bundles
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
