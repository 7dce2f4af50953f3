# No key, so all records are one group. The third is late for one step, and counts in the next.
name: case
source:
  topics: [input]
  time: {field: t, unit: s, delay: 0s}
operators:
  - id: so-far
    plugin: window
    config:
      cumulating: {size: 3m, every: 1m}
      aggregates: {users: count(distinct user), errors: count where status >= 500, slow: "percentile(ms, 0.9)"}
sinks:
  - kafka: {topic: output}
