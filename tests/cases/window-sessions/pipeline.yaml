# Records exactly one gap apart are two sessions, in either order. One between two sessions joins them.
name: case
source:
  topics: [input]
  time: {field: t, unit: s, delay: 100s}
operators:
  - id: totals
    plugin: window
    key: k
    config:
      session: 30s
      aggregates: {n: count}
sinks:
  - kafka: {topic: output}
