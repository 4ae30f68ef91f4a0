# Three brokers on one machine, for clients on 127.0.0.1:9092, 9093 and 9094:
#   docker compose --file deploy/compose.yaml up --build --wait
# Other containers on the same network use spool-1:19092.
name: spool

x-broker: &broker
  image: spool
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 2m
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true", "seccomp=./seccomp.json"]
  ulimits: {nofile: 16384, memlock: 8388608}
  cpus: 2
  mem_limit: 1g
  healthcheck:
    test: [CMD, /usr/bin/spool, topic, list, --brokers, "127.0.0.1:19092", --timeout, 3s]
    interval: 5s
    start_period: 1m

x-settings: &settings
  SPOOL_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:19093
  SPOOL_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
  SPOOL_INTER_BROKER_LISTENER_NAME: INTERNAL
  SPOOL_CONTROLLER_LISTENER_NAMES: CONTROLLER
  SPOOL_CONTROLLER_QUORUM_VOTERS: 1@spool-1:19093,2@spool-2:19093,3@spool-3:19093
  SPOOL_DEFAULT_REPLICATION_FACTOR: "3"
  SPOOL_OFFSETS_TOPIC_REPLICATION_FACTOR: "3"
  SPOOL_MIN_INSYNC_REPLICAS: "2"

services:
  spool-1:
    <<: *broker
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment:
      <<: *settings
      SPOOL_NODE_ID: "1"
      SPOOL_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://spool-1:19092
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9404:9404"]
    volumes: ["spool-1:/var/lib/spool"]

  spool-2:
    <<: *broker
    depends_on: [spool-1]
    environment:
      <<: *settings
      SPOOL_NODE_ID: "2"
      SPOOL_ADVERTISED_LISTENERS: HOST://127.0.0.1:9093,INTERNAL://spool-2:19092
    ports: ["127.0.0.1:9093:9092", "127.0.0.1:9405:9404"]
    volumes: ["spool-2:/var/lib/spool"]

  spool-3:
    <<: *broker
    depends_on: [spool-1]
    environment:
      <<: *settings
      SPOOL_NODE_ID: "3"
      SPOOL_ADVERTISED_LISTENERS: HOST://127.0.0.1:9094,INTERNAL://spool-3:19092
    ports: ["127.0.0.1:9094:9092", "127.0.0.1:9406:9404"]
    volumes: ["spool-3:/var/lib/spool"]

volumes:
  spool-1: {}
  spool-2: {}
  spool-3: {}
