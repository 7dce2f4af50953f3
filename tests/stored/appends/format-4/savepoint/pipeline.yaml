{
  "name": "job-ef80473c05ac-stored",
  "shards": 2,
  "source": {
    "topics": [
      "job-ef80473c05ac.in"
    ]
  },
  "operators": [
    {
      "id": "unique",
      "plugin": "dedup",
      "key": "id",
      "config": {
        "ttl": "forever"
      }
    }
  ],
  "sinks": [
    {
      "kafka": {
        "topic": "job-ef80473c05ac-stored.out"
      }
    },
    {
      "hudi": {
        "path": "/proc/self/cwd/lake/orders",
        "partition_by": "place"
      }
    }
  ],
  "checkpoint": {
    "interval": "1s"
  }
}