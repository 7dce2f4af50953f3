name: best-sellers
source:
  topics: [sales]
  time: {field: ts}
operators:
  - id: best
    plugin: top-n
    key: shop
    config: {tumbling: 1h, n: 2}
sinks:
  - kafka: {topic: best-sellers}
