apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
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
