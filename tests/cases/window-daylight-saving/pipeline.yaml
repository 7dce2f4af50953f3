# Days run from local midnight to local midnight: 23 hours in spring, 25 in autumn.
name: case
source:
  topics: [input]
  time: {field: t}
operators:
  - id: totals
    plugin: window
    key: k
    config:
      tumbling: 1d
      timezone: America/New_York
      aggregates: {n: count}
sinks:
  - kafka: {topic: output}
