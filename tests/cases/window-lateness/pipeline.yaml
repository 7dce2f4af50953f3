# A record behind the watermark counts while its window is open. One with no usable time is a dead letter.
name: case
source:
  topics: [input]
  time: {field: t, unit: s, delay: 10s}
operators:
  - id: totals
    plugin: window
    key: k
    config:
      tumbling: 1m
      aggregates: {n: count}
sinks:
  - kafka: {topic: output}
