groups:
  - name: alterscope
    rules:
      - alert: AlterscopeDown
        expr: up{job="alterscope"} == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: A process doesn't answer.}
      - alert: AlterscopeErrors
        expr: |
          sum by (service) (rate(alterscope_requests_total{code=~"INTERNAL|UNAVAILABLE|DATA_LOSS|ABORTED"}[5m]))
            / sum by (service) (rate(alterscope_requests_total[5m])) > 0.02
        for: 10m
        labels: {severity: critical}
        annotations: {summary: Over 2% of calls fail through no fault of the caller.}
      - alert: AlterscopeSlow
        expr: |
          histogram_quantile(0.99,
            sum by (le) (rate(alterscope_request_duration_seconds_bucket{method="Classify"}[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: The slowest classifications take over 2.5 s.}
      - alert: AlterscopeQueueing
        expr: max by (queue) (alterscope_queue_depth) > 32
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Calls pile up. Add replicas.}
      - alert: AlterscopeFlipRateLow
        expr: |
          sum by (model) (increase(alterscope_counterfactuals_total{outcome!="found"}[1h])) > 5
            and sum by (model) (rate(alterscope_counterfactuals_total{outcome!="found"}[1h]))
              / sum by (model) (rate(alterscope_counterfactuals_total[1h])) > 0.1
        labels: {severity: warning}
        annotations: {summary: Over 10% of searches find no counterfactual.}
      - alert: AlterscopeOutOfDomain
        expr: |
          sum by (model) (increase(alterscope_images_total{domain="outside"}[1h])) > 10
            and sum by (model) (rate(alterscope_images_total{domain="outside"}[1h]))
              / sum by (model) (rate(alterscope_images_total[1h])) > 0.25
        labels: {severity: warning}
        annotations: {summary: Over 25% of images are unlike the model's. Check the routing and the cameras.}
      - alert: AlterscopeGatewayBacklog
        expr: alterscope_gateway_oldest_seconds{place!~"aside|strays"} > 1800
        labels: {severity: critical}
        annotations: {summary: An image or a result has waited for half an hour.}
      - alert: AlterscopeGatewaySetAside
        expr: delta(alterscope_gateway_backlog{place=~"aside|strays"}[30m]) > 0
        labels: {severity: warning}
        annotations: {summary: Something was set aside. See `alterscope gateway --status`.}
      - alert: AlterscopeGatewayStalled
        expr: alterscope_gateway_stalled == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Images wait for a fault that isn't theirs.}
      - alert: AlterscopeGatewayExpired
        expr: |
          increase(alterscope_gateway_deliveries_total{outcome="expired"}[2h]) > 0
            or increase(alterscope_gateway_images_total{outcome="expired"}[2h]) > 0
        labels: {severity: critical}
        annotations: {summary: A result or an image was deleted after keep_days.}
      - alert: AlterscopeGatewayReplaced
        expr: increase(alterscope_gateway_images_total{outcome="replaced"}[2h]) > 0
        labels: {severity: warning}
        annotations: {summary: Results were withdrawn. Check that the PACS no longer shows them.}
      - alert: AlterscopeGatewayRejecting
        expr: increase(alterscope_gateway_images_total{outcome="association_rejected"}[30m]) > 10
        labels: {severity: warning}
        annotations: {summary: Senders are being turned away. The log says why.}
      - alert: AlterscopeGatewayDisk
        expr: alterscope_gateway_free_bytes < 2e9
        labels: {severity: critical}
        annotations: {summary: The spool's disk is nearly full.}
      - alert: AlterscopeGpuMemory
        expr: alterscope_gpu_memory_used_bytes / alterscope_gpu_memory_size_bytes > 0.95
        for: 10m
        labels: {severity: warning}
        annotations: {summary: A GPU's memory is nearly full.}
