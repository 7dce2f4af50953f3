# A key of two fields, and only some of the row.
name: case
source:
  topics: [input]
tables:
  products: {key: "product:{}:{}"}
operators:
  - id: product
    plugin: lookup
    config: {table: products, by: [shop, sku], columns: [price, colour], into: product}
sinks:
  - kafka: {topic: output}
