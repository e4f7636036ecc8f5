# Trains a generator on two nodes with four GPUs each. A restarted pod resumes from the checkpoint.
# The claim alterscope-training holds `data`, the bundle `classifier`, and the output.
apiVersion: batch/v1
kind: Job
metadata:
  name: alterscope-training
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 6
  template:
    metadata:
      labels: {app.kubernetes.io/component: training}
    spec:
      subdomain: alterscope-training
      restartPolicy: OnFailure
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: alterscope
          image: alterscope:0.1.0-gpu
          workingDir: /mnt/training
          command:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=4
            - --node-rank=$(NODE_RANK)
            - --master-addr=alterscope-training-0.alterscope-training
            - --no-python
          args: [alterscope, train, generator, data, --classifier=./classifier, --output=model, --preset=wide, --device=cuda]
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
            - {name: HOME, value: /tmp}
          resources:
            requests: {cpu: "8", memory: 32Gi}
            limits: {nvidia.com/gpu: 4, memory: 64Gi}
          volumeMounts:
            - {name: training, mountPath: /mnt/training}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: training
          persistentVolumeClaim: {claimName: alterscope-training}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
---
apiVersion: v1
kind: Service
metadata:
  name: alterscope-training
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: training}
---
# The ranks reach one another, and Hugging Face for ImageNet weights.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: alterscope-training
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: training}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: training}
  egress:
    - to: [{podSelector: {}}]
    - ports: [{port: 443}, {port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
