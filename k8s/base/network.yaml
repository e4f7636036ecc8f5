# Every pod is closed to all but Prometheus, and reaches nothing but DNS and this namespace.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: alterscope
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: metrics}]
  egress:
    - to: [{podSelector: {}}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: alterscope-networks
spec:
  podSelector:
    matchLabels: {alterscope/tier: network}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: orchestrator}
      ports: [{port: grpc}]
---
# Label a namespace alterscope/client=true to let its pods call.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: alterscope-orchestrator
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: orchestrator}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: gateway}
        - namespaceSelector:
            matchLabels: {alterscope/client: "true"}
      ports: [{port: grpc}]
---
# Narrow both rules to your PACS's addresses.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: alterscope-gateway
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: gateway}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: dicom}]
  egress:
    - ports: [{port: 2762}, {port: 443}]
