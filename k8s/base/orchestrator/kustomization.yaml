resources: [../../service]
nameSuffix: -orchestrator
labels:
  - includeSelectors: true
    pairs: {app.kubernetes.io/component: orchestrator, alterscope/tier: front}
