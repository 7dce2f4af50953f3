# Raw values are never decoded.
name: case
source:
  topics: [input]
  format: raw
operators:
  - {id: unique, plugin: dedup, key: $value, config: {ttl: 1h}}
sinks:
  - kafka: {topic: output}
