name: best-of-visit
source:
  topics: [sales]
  time: {field: ts, delay: 1h}
operators:
  - {id: best, plugin: top-n, key: shop, config: {session: 10m, n: 1}}
sinks:
  - kafka: {topic: best-of-visit}
