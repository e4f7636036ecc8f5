resources: [../../service]
nameSuffix: -generator
labels:
  - includeSelectors: true
    pairs: {app.kubernetes.io/component: generator, alterscope/tier: network}
