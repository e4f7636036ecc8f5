resources: [../../service]
nameSuffix: -encoder
labels:
  - includeSelectors: true
    pairs: {app.kubernetes.io/component: encoder, alterscope/tier: network}
