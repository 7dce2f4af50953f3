# Aggregates skip nulls, read numeric text, and are exact at any size. Null keys are one group.
name: case
source:
  topics: [input]
  time: {field: t, unit: s, delay: 0s}
operators:
  - id: totals
    plugin: window
    key: a.k
    config:
      tumbling: 1m
      aggregates: {n: count, seen: count(v), sum: sum(v), min: min(v), max: MAX(v), avg: avg(v)}
sinks:
  - kafka: {topic: output}
