# An author's plugin from the plugin folder: typed input, state that expires, edits, and timers.
name: case
source:
  topics: [input]
  time: {field: t, unit: s, delay: 1h}
operators:
  - {id: total, plugin: running-total, key: customer, config: {ttl: 100s, quiet: 50s}}
sinks:
  - kafka: {topic: output}
