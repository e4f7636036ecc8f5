# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="alterscope", instance="well"}', values: 1x60}
      - {series: 'up{job="alterscope", instance="ill"}', values: 0x60}
    alert_rule_test:
      - alertname: AlterscopeDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: {job: alterscope, instance: ill, severity: critical}
            exp_annotations: {summary: A process doesn't answer.}
  - interval: 1m
    input_series:
      - {series: 'alterscope_requests_total{service="well", code="OK"}', values: 0+90x60}
      - {series: 'alterscope_requests_total{service="well", code="INVALID_ARGUMENT"}', values: 0+90x60}
      - {series: 'alterscope_requests_total{service="ill", code="OK"}', values: 0+90x60}
      - {series: 'alterscope_requests_total{service="ill", code="INTERNAL"}', values: 0+9x60}
    alert_rule_test:
      - alertname: AlterscopeErrors
        eval_time: 1h
        exp_alerts:
          - exp_labels: {service: ill, severity: critical}
            exp_annotations: {summary: Over 2% of calls fail through no fault of the caller.}
  - interval: 1m
    input_series:
      - {series: 'alterscope_request_duration_seconds_bucket{method="Classify", le="2.5"}', values: 0+9x60}
      - {series: 'alterscope_request_duration_seconds_bucket{method="Classify", le="5"}', values: 0+10x60}
      - {series: 'alterscope_request_duration_seconds_bucket{method="Classify", le="+Inf"}', values: 0+10x60}
    alert_rule_test:
      - alertname: AlterscopeSlow
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The slowest classifications take over 2.5 s.}
  - interval: 1m
    input_series:
      - {series: 'alterscope_queue_depth{queue="well"}', values: 3x60}
      - {series: 'alterscope_queue_depth{queue="ill"}', values: 40x60}
    alert_rule_test:
      - alertname: AlterscopeQueueing
        eval_time: 1h
        exp_alerts:
          - exp_labels: {queue: ill, severity: warning}
            exp_annotations: {summary: Calls pile up. Add replicas.}
  - interval: 1m
    input_series:
      - {series: 'alterscope_counterfactuals_total{model="well", outcome="found"}', values: 0+50x60}
      - {series: 'alterscope_counterfactuals_total{model="well", outcome="not_found"}', values: 0+1x60}
      - {series: 'alterscope_counterfactuals_total{model="ill", outcome="not_found"}', values: 0+1x60}
    alert_rule_test:
      - alertname: AlterscopeFlipRateLow
        eval_time: 1h
        exp_alerts:
          - exp_labels: {model: ill, severity: warning}
            exp_annotations: {summary: Over 10% of searches find no counterfactual.}
  - interval: 1m
    input_series:
      - {series: 'alterscope_images_total{model="well", domain="inside"}', values: 0+50x60}
      - {series: 'alterscope_images_total{model="well", domain="outside"}', values: 0+1x60}
      - {series: 'alterscope_images_total{model="ill", domain="outside"}', values: 0+1x60}
    alert_rule_test:
      - alertname: AlterscopeOutOfDomain
        eval_time: 1h
        exp_alerts:
          - exp_labels: {model: ill, severity: warning}
            exp_annotations: {summary: Over 25% of images are unlike the model's. Check the routing and the cameras.}
  - interval: 1m
    input_series:
      - {series: 'alterscope_gateway_oldest_seconds{place="aside"}', values: 0+60x60}
      - {series: 'alterscope_gateway_oldest_seconds{place="queue"}', values: 5x60}
      - {series: 'alterscope_gateway_oldest_seconds{place="outbox/ill"}', values: 0+60x60}
    alert_rule_test:
      - alertname: AlterscopeGatewayBacklog
        eval_time: 1h
        exp_alerts:
          - exp_labels: {place: outbox/ill, severity: critical}
            exp_annotations: {summary: An image or a result has waited for half an hour.}
  - interval: 1m
    input_series:
      - {series: 'alterscope_gateway_backlog{place="queue"}', values: 0+1x60}
      - {series: 'alterscope_gateway_backlog{place="aside"}', values: 0x50 1x10}
    alert_rule_test:
      - alertname: AlterscopeGatewaySetAside
        eval_time: 1h
        exp_alerts:
          - exp_labels: {place: aside, severity: warning}
            exp_annotations: {summary: Something was set aside. See `alterscope gateway --status`.}
  - interval: 1m
    input_series:
      - {series: 'alterscope_gateway_stalled{cause="well"}', values: 0x57 1x3}
      - {series: 'alterscope_gateway_stalled{cause="ill"}', values: 1x60}
      - {series: 'alterscope_gateway_deliveries_total{outcome="stored"}', values: 0+1x60}
      - {series: 'alterscope_gateway_deliveries_total{outcome="expired"}', values: 0x50 1x10}
      - {series: 'alterscope_gateway_images_total{outcome="expired"}', values: 3x60}
      - {series: 'alterscope_gateway_images_total{outcome="replaced"}', values: 0x50 1x10}
      - {series: 'alterscope_gateway_images_total{outcome="association_rejected"}', values: 0+1x60}
    alert_rule_test:
      - alertname: AlterscopeGatewayStalled
        eval_time: 1h
        exp_alerts:
          - exp_labels: {cause: ill, severity: critical}
            exp_annotations: {summary: Images wait for a fault that isn't theirs.}
      - alertname: AlterscopeGatewayExpired
        eval_time: 1h
        exp_alerts:
          - exp_labels: {outcome: expired, severity: critical}
            exp_annotations: {summary: A result or an image was deleted after keep_days.}
      - alertname: AlterscopeGatewayReplaced
        eval_time: 1h
        exp_alerts:
          - exp_labels: {outcome: replaced, severity: warning}
            exp_annotations: {summary: Results were withdrawn. Check that the PACS no longer shows them.}
      - alertname: AlterscopeGatewayRejecting
        eval_time: 1h
        exp_alerts:
          - exp_labels: {outcome: association_rejected, severity: warning}
            exp_annotations: {summary: Senders are being turned away. The log says why.}
  - interval: 1m
    input_series:
      - {series: 'alterscope_gateway_free_bytes{instance="well"}', values: 9000000000x60}
      - {series: 'alterscope_gateway_free_bytes{instance="ill"}', values: 9x60}
    alert_rule_test:
      - alertname: AlterscopeGatewayDisk
        eval_time: 1h
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical}
            exp_annotations: {summary: The spool's disk is nearly full.}
  - interval: 1m
    input_series:
      - {series: 'alterscope_gpu_memory_used_bytes{gpu="well"}', values: 50x60}
      - {series: 'alterscope_gpu_memory_size_bytes{gpu="well"}', values: 100x60}
      - {series: 'alterscope_gpu_memory_used_bytes{gpu="ill"}', values: 99x60}
      - {series: 'alterscope_gpu_memory_size_bytes{gpu="ill"}', values: 100x60}
    alert_rule_test:
      - alertname: AlterscopeGpuMemory
        eval_time: 1h
        exp_alerts:
          - exp_labels: {gpu: ill, severity: warning}
            exp_annotations: {summary: A GPU's memory is nearly full.}
