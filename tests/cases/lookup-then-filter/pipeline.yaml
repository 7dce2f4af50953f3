# Later operators see what earlier ones set: below it, and in the object around it.
name: case
source:
  topics: [input]
tables:
  products: {key: "product:{}"}
operators:
  - {id: product, plugin: lookup, config: {table: products, by: id, into: line.product}}
  - {id: cheap, plugin: filter, config: {where: line.product.price < 2 or line.product is null}}
  - {id: unique, plugin: dedup, key: line, config: {ttl: forever}}
sinks:
  - kafka: {topic: output}
