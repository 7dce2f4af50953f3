# A result's time is its window's last millisecond, and it arrives before the watermark does.
name: case
source:
  topics: [input]
  time: {field: t, unit: s, delay: 0s}
operators:
  - {id: minutes, plugin: window, key: [shop, till], config: {tumbling: 1m, aggregates: {n: count}}}
  - {id: busy, plugin: filter, config: {where: n > 1}}
  - {id: peaks, plugin: window, key: shop, config: {tumbling: 2m, aggregates: {peak: max(n), total: sum(n)}}}
sinks:
  - kafka: {topic: output}
