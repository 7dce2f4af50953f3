# Steps see one another's work, later operators see theirs, and what no step names stays byte for byte.
name: case
source:
  topics: [input]
  time: {field: at, format: "%d/%m/%Y %H:%M", timezone: Europe/Paris}
operators:
  - id: tidy
    plugin: transform
    config:
      steps:
        - mask: {user.card: "****"}
        - rename: {user: customer, qty: quantity}
        - cast: {quantity: Integer}
        - drop: [debug]
        - copy: {at: day, customer.id: $key}
        - time: {field: day, format: "%d/%m/%Y %H:%M", to: "%F", timezone: Europe/Paris}
  - {id: unique, plugin: dedup, key: $key, config: {ttl: 1h}}
sinks:
  - kafka: {topic: output}
