apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 1}  # or the new pod would wait for ever for the old one's GPU
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: alterscope
          image: alterscope-gpu
          env:
            - {name: ALTERSCOPE_DEVICE, value: cuda}
          resources:
            limits: {nvidia.com/gpu: 1, memory: 12Gi}
