{
  "name": "job-6631afd7c25b-stored",
  "shards": 2,
  "source": {
    "topics": [
      "job-6631afd7c25b.in"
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
      "id": "newest",
      "plugin": "dedup",
      "key": "item",
      "config": {
        "ttl": "forever",
        "newest": "version"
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
          "total": "sum(v)",
          "items": "count(distinct item)",
          "about": "approx_count_distinct(id)",
          "opening": "first(v)",
          "middle": "median(v)"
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
          "total": "sum(total)",
          "items": "sum(items)",
          "about": "sum(about)",
          "opening": "sum(opening)",
          "middle": "sum(middle)"
        }
      }
    },
    {
      "id": "visits",
      "plugin": "window",
      "key": "k",
      "config": {
        "session": "90s",
        "aggregates": {
          "total": "sum(total)",
          "items": "sum(items)",
          "about": "sum(about)",
          "opening": "sum(opening)",
          "middle": "sum(middle)"
        }
      }
    },
    {
      "id": "hours",
      "plugin": "window",
      "key": "k",
      "config": {
        "tumbling": "1h",
        "allowed_lateness": "1m",
        "aggregates": {
          "total": "sum(total)",
          "items": "sum(items)",
          "about": "sum(about)",
          "opening": "sum(opening)",
          "middle": "sum(middle)"
        }
      }
    }
  ],
  "sinks": [
    {
      "kafka": {
        "topic": "job-6631afd7c25b-stored.out"
      }
    }
  ],
  "checkpoint": {
    "interval": "1s"
  }
}