resources: [../../service]
nameSuffix: -explainer
labels:
  - includeSelectors: true
    pairs: {app.kubernetes.io/component: explainer, alterscope/tier: network}
