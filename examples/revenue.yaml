# Revenue by product category, every five minutes, counting each order once.
name: revenue
source:
  topics: [orders]
  time: {field: ts, delay: 30s}
tables:
  products: {key: "product:{}"}
operators:
  - id: unique
    plugin: dedup
    key: order_id
    config: {ttl: 2h}
  - id: product
    plugin: lookup
    config: {table: products, by: product_id, into: product}
  - id: totals
    plugin: window
    key: product.category
    config:
      tumbling: 5m
      aggregates: {orders: count, revenue: sum(amount)}
sinks:
  - kafka: {topic: revenue}
