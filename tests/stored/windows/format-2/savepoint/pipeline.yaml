{
  "name": "job-20f999a0db0e-stored",
  "shards": 2,
  "source": {
    "topics": [
      "job-20f999a0db0e.in"
    ],
    "time": {
      "field": "t",
      "unit": "s",
      "delay": "5s"
    }
  },
  "operators": [
    {
      "id": "unique",
      "plugin": "dedup",
      "key": "id",
      "config": {
        "ttl": "3m"
      }
    },
    {
      "id": "hops",
      "plugin": "window",
      "key": "k",
      "config": {
        "hopping": {
          "size": "30s",
          "every": "10s"
        },
        "aggregates": {
          "records": "count",
          "total": "sum(v)",
          "least": "min(v)",
          "most": "max(v)",
          "mean": "avg(v)"
        }
      }
    },
    {
      "id": "minutes",
      "plugin": "window",
      "key": "k",
      "config": {
        "tumbling": "1m",
        "aggregates": {
          "records": "sum(records)",
          "total": "sum(total)",
          "least": "sum(least)",
          "most": "sum(most)",
          "mean": "sum(mean)"
        }
      }
    },
    {
      "id": "visits",
      "plugin": "window",
      "key": "k",
      "config": {
        "session": "3m",
        "aggregates": {
          "records": "sum(records)",
          "total": "sum(total)",
          "least": "sum(least)",
          "most": "sum(most)",
          "mean": "sum(mean)"
        }
      }
    }
  ],
  "sinks": [
    {
      "kafka": {
        "topic": "job-20f999a0db0e-stored.out"
      }
    }
  ],
  "checkpoint": {
    "interval": "1s"
  }
}