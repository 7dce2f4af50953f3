# Unknown is not true. Numeric text is a number; other text is no number at all.
name: case
source:
  topics: [input]
operators:
  - id: large
    plugin: filter
    config: {where: "amount >= 50 and (status is null or status not in ('test', 'void'))"}
sinks:
  - kafka: {topic: output}
