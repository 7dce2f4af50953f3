{
  "name": "job-01680f99adba-stored",
  "tasks": 2,
  "shards": 2,
  "source": {
    "topics": [
      "job-01680f99adba.in"
    ],
    "time": {
      "field": "t",
      "unit": "s",
      "delay": "5s"
    }
  },
  "operators": [
    {
      "id": "shape",
      "plugin": "transform",
      "config": {
        "steps": [
          {
            "set": {
              "bonus": 10
            }
          }
        ]
      }
    },
    {
      "id": "minutes",
      "plugin": "window",
      "key": "k",
      "config": {
        "tumbling": "1m",
        "aggregates": {
          "records": "count",
          "total": "sum(v)",
          "bonus": "sum(bonus)"
        }
      }
    }
  ],
  "sinks": [
    {
      "kafka": {
        "topic": "job-01680f99adba-stored.out"
      }
    }
  ],
  "checkpoint": {
    "interval": "1s"
  }
}