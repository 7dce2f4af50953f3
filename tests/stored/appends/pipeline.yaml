# A Hudi table that is owed a commit.
name: NAME
shards: 2
source:
  topics: [INPUT]
operators:
  - {id: unique, plugin: dedup, key: id, config: {ttl: forever}}
sinks:
  - kafka: {topic: NAME.out}
  # A checkpoint has the table's absolute path. This leads to wherever the pipeline runs.
  - hudi: {path: /proc/self/cwd/lake/orders, partition_by: place}
checkpoint: {interval: 1s}
