# It serves /mnt/bundles/triton, which `alterscope export BUNDLE --format triton` fills for each bundle.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: alterscope-triton
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 1}  # or the new pod would wait for ever for the old one's GPU
  selector:
    matchLabels: {app.kubernetes.io/component: triton}
  template:
    metadata:
      labels: {app.kubernetes.io/component: triton}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8002"}
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: triton
          image: nvcr.io/nvidia/tritonserver:24.10-py3
          command:
            - tritonserver
            - --model-repository=/mnt/bundles/triton
            - --model-control-mode=poll
            - --allow-http=false
            - --grpc-use-ssl=true
            - --grpc-use-ssl-mutual=true
            - --grpc-server-cert=/mnt/tls/tls.crt
            - --grpc-server-key=/mnt/tls/tls.key
            - --grpc-root-cert=/mnt/tls/ca.crt
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          readinessProbe:
            tcpSocket: {port: grpc}  # it opens once the models are loaded
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {nvidia.com/gpu: 1, memory: 12Gi}
          volumeMounts:
            - {name: tls, mountPath: /mnt/tls, readOnly: true}
            - {name: bundles, mountPath: /mnt/bundles, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: alterscope-tls, defaultMode: 0440}
        - name: bundles
          persistentVolumeClaim: {claimName: alterscope-bundles, readOnly: true}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: alterscope-triton
spec:
  selector: {app.kubernetes.io/component: triton}
  ports:
    - {name: grpc, port: 8001}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: alterscope-triton
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: triton}
  ingress:
    - from:
        - podSelector:
            matchLabels: {alterscope/tier: network}
      ports: [{port: grpc}]
