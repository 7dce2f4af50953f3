# A record that is late for some of its windows counts in the others, and is a dead letter once.
name: case
source:
  topics: [input]
  time: {field: t, unit: s, delay: 0s}
operators:
  - id: totals
    plugin: window
    key: k
    config:
      hopping: {size: 3m, every: 1m}
      aggregates: {n: count}
sinks:
  - kafka: {topic: output}
