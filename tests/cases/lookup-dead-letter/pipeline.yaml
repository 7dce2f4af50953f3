# A miss is a dead letter.
name: case
source:
  topics: [input]
tables:
  products: {key: "product:{}"}
operators:
  - id: product
    plugin: lookup
    config: {table: products, by: product_id, into: product, missing: dead-letter}
sinks:
  - kafka: {topic: output}
