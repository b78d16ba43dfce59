# Kafka, Redis, two workers and made-up traffic:
#   docker compose up --build --detach
#   docker compose exec workers streamsample status
name: streamsample

x-streamsample: &streamsample
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  volumes:
    - ./deploy:/etc/streamsample:ro

services:
  kafka:
    image: apache/kafka:4.1.0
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
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      retries: 12

  redis:
    image: redis:7.4
    command: [redis-server, --appendonly, "yes", --maxmemory, 512mb, --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  topics:
    <<: *streamsample
    entrypoint: [python]
    command: [traffic.py, create-topics]
    depends_on:
      kafka:
        condition: service_healthy

  traffic:
    <<: *streamsample
    entrypoint: [python]
    command: [traffic.py, serve]
    depends_on:
      topics:
        condition: service_completed_successfully

  workers:
    <<: *streamsample
    entrypoint: [streamsample]
    command: [run, --workers, "2"]
    restart: unless-stopped
    stop_grace_period: 60s
    ports:
      - 127.0.0.1:9464-9465:9464-9465
    depends_on:
      topics:
        condition: service_completed_successfully
      redis:
        condition: service_healthy

volumes:
  kafka:
  redis:
