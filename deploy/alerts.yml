# docs/guides/monitor-a-pipeline.md says what to do about each. Every worker reports the pipeline's figures, hence the `max`.
groups:
  - name: streamsample
    rules:
      - alert: StreamsampleGone
        expr: count by (pipeline) (last_over_time(streamsample_worker_ready[1d])) unless count by (pipeline) (streamsample_worker_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has no worker"
      - alert: StreamsampleNotReady
        expr: streamsample_worker_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A worker of {{ $labels.pipeline }} is waiting or stalled"
      - alert: StreamsampleFallingBehind
        expr: max by (pipeline, source) (deriv(streamsample_lag_records[15m]) > 0 and streamsample_lag_records > 100000)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The lag of {{ $labels.source }} keeps growing"
      - alert: StreamsampleDeadLetters
        expr: max by (pipeline, source) (delta(streamsample_records{outcome="dead"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} has new dead letters"
      - alert: StreamsampleRedisFilling
        expr: max by (pipeline) (streamsample_redis_used_bytes / streamsample_redis_limit_bytes) > 0.85
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The Redis of {{ $labels.pipeline }} is nearly full"
      - alert: StreamsampleOutputStuck
        expr: max by (pipeline) (min_over_time(streamsample_outbox_batches[10m])) > 100
        labels: {severity: warning}
        annotations:
          summary: "Rows of {{ $labels.pipeline }} are not reaching the output"
      - alert: StreamsampleAdvice
        expr: max by (pipeline, kind, subject) (streamsample_warning{kind=~"silent|matches|memory|model|scores|books"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "`streamsample status` warns of {{ $labels.kind }} for {{ $labels.subject }}"
