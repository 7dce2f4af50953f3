# Dedup by position, a Redis sink, and a table that is owed a commit.
name: NAME
shards: 2
source:
  topics: [INPUT]
  format: debezium-json
operators:
  - {id: newest, plugin: dedup, key: id, config: {ttl: forever}}
sinks:
  - kafka: {topic: NAME.out}
  - redis: {key: "row:{}", by: id, type: string, topic: NAME.rows}
  - iceberg:
      table: shop.orders
      key: id
      # A table's files have absolute paths in them. These lead to wherever the pipeline runs.
      catalog: {type: sql, name: lake, uri: "sqlite:///lake/catalog.db", warehouse: "file:///proc/self/cwd/lake"}
checkpoint: {interval: 1s}
