# It needs the secret alterscope-tls; docs/operations.md says how to make it.
namespace: alterscope
resources: [shared.yaml, orchestrator, classifier, explainer, generator, encoder, gateway.yaml, network.yaml]
components: [../restricted]
configMapGenerator:
  - name: alterscope
    literals:
      - ALTERSCOPE_TLS_CERTIFICATE=/mnt/tls/tls.crt
      - ALTERSCOPE_TLS_KEY=/mnt/tls/tls.key
      - ALTERSCOPE_TLS_AUTHORITY=/mnt/tls/ca.crt
      - ALTERSCOPE_CALLER_AUTHORITY=/mnt/tls/ca.crt
      - ALTERSCOPE_CLASSIFIER_ADDRESS=dns:///alterscope-classifier:50051
      - ALTERSCOPE_EXPLAINER_ADDRESS=dns:///alterscope-explainer:50051
      - ALTERSCOPE_GENERATOR_ADDRESS=dns:///alterscope-generator:50051
      - ALTERSCOPE_ENCODER_ADDRESS=dns:///alterscope-encoder:50051
      - ALTERSCOPE_STORE=/mnt/bundles
      - ALTERSCOPE_MODELS=
      - ALTERSCOPE_CACHE=/mnt/cache
      - HOME=/tmp
  - name: alterscope-gateway
    files: [gateway.toml]
