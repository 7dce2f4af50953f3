name: totals
source:
  topics: [orders]
operators:
  - id: totals
    plugin: totals
    key: customer
    config: {ttl: 30d}
sinks:
  - kafka: {topic: totals.out}
