# Dedup, lookup and window together. The window's key is a field that the lookup set.
name: case
source:
  topics: [input]
  time: {field: t, unit: s, delay: 30s}
tables:
  products: {key: "product:{}"}
operators:
  - {id: unique, plugin: dedup, key: order, config: {ttl: 10m}}
  - {id: product, plugin: lookup, config: {table: products, by: product_id, into: product}}
  - {id: totals, plugin: window, key: product.name, config: {tumbling: 1m, aggregates: {revenue: sum(product.price)}}}
sinks:
  - kafka: {topic: output}
