# Alert rules for Weir. Name this file under `rule_files`, and the job that scrapes Weir `weir`.
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: up{job="weir"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Its pipelines go on from their last checkpoints when it is started again.

      - alert: WeirPipelineFailed
        expr: weir_pipeline_state{state="failed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has failed, and waits for you"
          description: "`weir status {{ $labels.pipeline }}` says why, and what to do."

      - alert: WeirPipelineWaiting
        expr: >-
          sum without (state) (weir_pipeline_state{state=~"starting|restarting"}) > 0
          or weir_pipeline_waiting == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} waits for a server"
          description: "It goes on by itself. `weir status {{ $labels.pipeline }}` names the server."

      - alert: WeirRecoveringOften
        expr: increase(weir_recoveries_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} keeps going back to its last checkpoint"
          description: Nothing is lost or repeated. Its log has the cause of each recovery.

      # No checkpoint is taken while nothing comes in, and none is over five minutes after its first record.
      - alert: WeirCheckpointsStalled
        expr: >-
          time() - weir_last_checkpoint_timestamp_seconds > 600
          and sum without (topic, partition) (weir_partition_lag_records) > 0
          and ignoring (state) weir_pipeline_state{state="running"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has input, and commits nothing"
          description: "`weir status {{ $labels.pipeline }}` says why it makes no output."

      - alert: WeirFallingBehind
        expr: >-
          sum without (topic, partition) (weir_partition_lag_records) > 600 * (rate(weir_records_read_total[10m]) > 0)
          and sum without (topic, partition) (delta(weir_partition_lag_records[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} is over ten minutes behind, and not catching up"
          description: Its page shows the busiest stage.

      - alert: WeirWatermarkStuck
        expr: changes(weir_watermark_timestamp_seconds[15m]) == 0 and rate(weir_records_read_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} reads, but its time stands still"
          description: "`weir status {{ $labels.pipeline }}` names the partition that holds the watermark back."

      - alert: WeirManyDeadLetters
        expr: rate(weir_records_dead_total[10m]) > 0.01 * rate(weir_records_read_total[10m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the records of {{ $labels.pipeline }} are dead letters"
          description: "`weir dlq {{ $labels.pipeline }} --show` shows them."

      - alert: WeirMemoryShort
        expr: weir_plugin_memory_bytes > 0.8 * weir_plugin_memory_limit_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The plugins of {{ $labels.pipeline }} are near their limit of memory"
          description: Raise --plugin-memory, or shorten a TTL.

      - alert: WeirUpgradeTakenBack
        expr: weir_upgrade_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "The last upgrade of {{ $labels.pipeline }} failed, and the version before it runs"
          description: "`weir status {{ $labels.pipeline }}` says why."
