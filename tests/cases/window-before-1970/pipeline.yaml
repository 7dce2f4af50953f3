# Times before 1970 round down.
name: case
source:
  topics: [input]
  time: {field: t, unit: ms}
operators:
  - id: totals
    plugin: window
    key: k
    config:
      tumbling: 1m
      aggregates: {n: count}
sinks:
  - kafka: {topic: output}
