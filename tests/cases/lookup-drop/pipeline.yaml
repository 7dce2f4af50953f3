# A miss is dropped.
name: case
source:
  topics: [input]
tables:
  products: {key: "product:{}"}
operators:
  - id: product
    plugin: lookup
    config: {table: products, by: product_id, into: product, missing: drop}
sinks:
  - kafka: {topic: output}
