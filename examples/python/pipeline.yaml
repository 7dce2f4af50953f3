name: status-changes
source:
  topics: [parcels]
operators:
  - {id: changes, plugin: changes, key: parcel, config: {field: status}}
sinks:
  - kafka: {topic: status-changes}
shards: 4   # each is a Python interpreter
