# Keys compare by their text, with every digit. A record without its key is a dead letter, never a repeat.
name: case
source:
  topics: [input]
operators:
  - {id: unique, plugin: dedup, key: [id, ref.kind], config: {ttl: forever}}
sinks:
  - kafka: {topic: output}
