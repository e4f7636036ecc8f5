resources: [../../service]
nameSuffix: -classifier
labels:
  - includeSelectors: true
    pairs: {app.kubernetes.io/component: classifier, alterscope/tier: network}
