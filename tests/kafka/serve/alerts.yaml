# For `promtool test rules`: a healthy, an idle and a paused pipeline raise nothing, and each in trouble its own alert.
rule_files: [../../../deploy/prometheus-rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'weir_pipeline_state{pipeline="healthy",state="running"}', values: 1x60}
      - {series: 'weir_partition_lag_records{pipeline="healthy",partition="0"}', values: 50000x60}
      - {series: 'weir_last_checkpoint_timestamp_seconds{pipeline="healthy"}', values: 0+60x60}
      - {series: 'weir_records_read_total{pipeline="healthy"}', values: 0+600000x60}
      - {series: 'weir_records_dead_total{pipeline="healthy"}', values: 0+1x60}
      - {series: 'weir_watermark_timestamp_seconds{pipeline="healthy"}', values: 0+60x60}
      - {series: 'weir_pipeline_state{pipeline="idle",state="running"}', values: 1x60}
      - {series: 'weir_partition_lag_records{pipeline="idle",partition="0"}', values: 0x60}
      - {series: 'weir_last_checkpoint_timestamp_seconds{pipeline="idle"}', values: 0x60}
      - {series: 'weir_records_read_total{pipeline="idle"}', values: 5x60}
      - {series: 'weir_watermark_timestamp_seconds{pipeline="idle"}', values: 0x60}
      - {series: 'weir_pipeline_state{pipeline="paused",state="running"}', values: 0x60}
      - {series: 'weir_partition_lag_records{pipeline="paused",partition="0"}', values: 0+100000x60}
      - {series: 'weir_last_checkpoint_timestamp_seconds{pipeline="paused"}', values: 0x60}
      - {series: 'weir_pipeline_state{pipeline="failed",state="failed"}', values: 1x60}
      - {series: 'weir_pipeline_state{pipeline="stuck",state="running"}', values: 1x60}
      - {series: 'weir_partition_lag_records{pipeline="stuck",partition="0"}', values: 7x60}
      - {series: 'weir_last_checkpoint_timestamp_seconds{pipeline="stuck"}', values: 0x60}
      - {series: 'weir_pipeline_state{pipeline="slow",state="running"}', values: 1x60}
      - {series: 'weir_partition_lag_records{pipeline="slow",partition="0"}', values: 0+100000x60}
      - {series: 'weir_records_read_total{pipeline="slow"}', values: 0+60000x60}
      - {series: 'weir_records_dead_total{pipeline="slow"}', values: 0+6000x60}
      - {series: 'weir_watermark_timestamp_seconds{pipeline="slow"}', values: 0x60}
    promql_expr_test:
      - expr: sum by (alertname, pipeline) (ALERTS{alertstate="firing"})
        eval_time: 59m
        exp_samples:
          - {labels: '{alertname="WeirPipelineFailed",pipeline="failed"}', value: 1}
          - {labels: '{alertname="WeirCheckpointsStalled",pipeline="stuck"}', value: 1}
          - {labels: '{alertname="WeirFallingBehind",pipeline="slow"}', value: 1}
          - {labels: '{alertname="WeirManyDeadLetters",pipeline="slow"}', value: 1}
          - {labels: '{alertname="WeirWatermarkStuck",pipeline="slow"}', value: 1}
