# A row is added or replaces the field; the rest keeps its bytes. A miss is null.
name: case
source:
  topics: [input]
tables:
  products: {key: "product:{}"}
operators:
  - id: product
    plugin: lookup
    config: {table: products, by: product_id, into: product}
sinks:
  - kafka: {topic: output}
