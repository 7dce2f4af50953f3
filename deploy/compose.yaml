# Untested: no Docker engine has run this. With no users, Weir listens only inside its container, so its clients run there:
#
#   docker compose -f deploy/compose.yaml up -d
#   docker compose -f deploy/compose.yaml exec kafka \
#     /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --topic orders
#   docker compose -f deploy/compose.yaml exec redis redis-cli hset product:1 category books
#   docker compose -f deploy/compose.yaml exec weir weir apply /examples/revenue.yaml
name: weir
services:
  weir:
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment: {WEIR_KAFKA: "kafka:9092", WEIR_REDIS: "redis://redis"}
    volumes: ["weir:/var/lib/weir", "../examples:/examples:ro"]
    depends_on: [kafka, redis]
    stop_grace_period: 30s
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
  redis:
    image: redis:8
    volumes: ["redis:/data"]
volumes:
  weir:
  kafka:
  redis:
