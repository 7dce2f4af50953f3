# Its records have one key, so that the results have one order. They cross with an edit.
name: NAME
tasks: 2
shards: 2
source:
  topics: [INPUT]
  time: {field: t, unit: s, delay: 5s}
operators:
  - {id: shape, plugin: transform, config: {steps: [{set: {bonus: 10}}]}}
  - id: minutes
    plugin: window
    key: k
    config:
      tumbling: 1m
      aggregates: {records: count, total: sum(v), bonus: sum(bonus)}
sinks:
  - kafka: {topic: NAME.out}
checkpoint: {interval: 1s}
