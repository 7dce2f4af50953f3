# The TTL counts from the kept record, however often the key repeats. A straggler is remembered for a whole TTL.
name: case
source:
  topics: [input]
  time: {field: t, unit: s, delay: 10s}
operators:
  - {id: unique, plugin: dedup, key: id, config: {ttl: 60s}}
sinks:
  - kafka: {topic: output}
