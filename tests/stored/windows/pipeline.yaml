# All that the plugins of 0.1.0 can store.
name: NAME
shards: 2
source:
  topics: [INPUT]
  time: {field: t, unit: s, delay: 5s}
operators:
  - {id: unique, plugin: dedup, key: id, config: {ttl: 3m}}
  - id: hops
    plugin: window
    key: k
    config:
      hopping: {size: 30s, every: 10s}
      aggregates: {records: count, total: sum(v), least: min(v), most: max(v), mean: avg(v)}
  - id: minutes
    plugin: window
    key: k
    config:
      tumbling: 1m
      aggregates: &sums
        {records: sum(records), total: sum(total), least: sum(least), most: sum(most), mean: sum(mean)}
  - {id: visits, plugin: window, key: k, config: {session: 3m, aggregates: *sums}}
sinks:
  - kafka: {topic: NAME.out}
checkpoint: {interval: 1s}
