# Triton runs the classifier, encoder and generator on one GPU. The explainer keeps its own, for gradients.
namespace: alterscope
resources: [../gpu, triton.yaml]
components: [../../restricted]
patches:
  - target: {kind: Deployment, labelSelector: "app.kubernetes.io/component in (classifier,encoder,generator)"}
    patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        strategy:
          rollingUpdate: {maxUnavailable: 0}
        template:
          spec:
            tolerations: null
            containers:
              - name: alterscope
                image: alterscope:0.1.0-cpu
                env:
                  - {name: ALTERSCOPE_DEVICE, value: cpu}
                  - {name: ALTERSCOPE_ENGINE, value: triton}
                  - {name: ALTERSCOPE_TRITON_ADDRESS, value: "alterscope-triton:8001"}
                resources:
                  limits: {nvidia.com/gpu: null, memory: 4Gi}
