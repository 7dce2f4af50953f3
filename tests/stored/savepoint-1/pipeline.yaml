name: old
source: {topics: [old]}
operators:
  - {id: unique, plugin: dedup, key: $value, config: {ttl: forever}}
sinks:
  - kafka: {topic: old.out}
