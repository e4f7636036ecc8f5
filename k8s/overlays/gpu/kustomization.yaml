# Each of the four services that run networks takes a GPU for each replica.
resources: [../../base]
images:
  - {name: alterscope, newTag: 0.1.0-cpu}
  - {name: alterscope-gpu, newName: alterscope, newTag: 0.1.0-gpu}
patches:
  - target: {kind: Deployment, labelSelector: alterscope/tier=network}
    path: on-gpu.yaml
  - target: {kind: HorizontalPodAutoscaler, labelSelector: alterscope/tier=network}
    patch: |-
      - {op: replace, path: /spec/minReplicas, value: 1}
      - {op: replace, path: /spec/maxReplicas, value: 4}
