# Each order once, with its product, in an Iceberg table in the folder `weir-lake`.
name: lake
source:
  topics: [orders]
  time: {field: ts, delay: 30s}
tables:
  products: {key: "product:{}"}
operators:
  - {id: unique, plugin: dedup, key: order_id, config: {ttl: 2h}}
  - {id: product, plugin: lookup, config: {table: products, by: product_id, into: product}}
sinks:
  - iceberg:
      table: shop.orders
      schema: {amount: "decimal(12, 2)"}
      partition_by: day(ts)
