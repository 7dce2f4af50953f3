name: masked-tickets
source:
  topics: [tickets]
operators:
  - id: mask
    plugin: mask
    config:
      secret: only-for-this-example   # in earnest, ${env:MASK_SECRET}
      pseudonyms: [$key, customer.email]
      texts: [message]
sinks:
  - kafka: {topic: masked-tickets}
  - kafka: {topic: tickets-to-review}
    from: mask.review
