{
  "name": "job-2f29228037cb-stored",
  "shards": 2,
  "source": {
    "topics": [
      "job-2f29228037cb.in"
    ],
    "format": "debezium-json"
  },
  "operators": [
    {
      "id": "newest",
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
        "topic": "job-2f29228037cb-stored.out"
      }
    },
    {
      "redis": {
        "key": "row:{}",
        "by": "id",
        "type": "string",
        "topic": "job-2f29228037cb-stored.rows"
      }
    },
    {
      "iceberg": {
        "table": "shop.orders",
        "key": "id",
        "catalog": {
          "type": "sql",
          "name": "lake",
          "uri": "sqlite:///lake/catalog.db",
          "warehouse": "file:///proc/self/cwd/lake"
        }
      }
    }
  ],
  "checkpoint": {
    "interval": "1s"
  }
}