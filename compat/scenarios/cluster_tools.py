"""Kafka's own tools must describe and change a cluster of three."""

import json
import re

from confluent_kafka import Producer

from stage import NODES, PATIENCE, QUIET, Stage, expect, set_stage
from tool import Tool
from traffic import Reader, Writer


def move_partition(stage: Stage) -> None:
    topics, reassign = Tool(stage, "topics"), Tool(stage, "reassign-partitions")
    topics.says("--create --topic moved --replica-assignment 1:2", "Created topic moved")
    writer, values = Writer(stage), [str(number) for number in range(100)]
    for value in values:
        writer.write("moved", "key", value)
    writer.flush()

    plan = {"version": 1, "partitions": [{"topic": "moved", "partition": 0, "replicas": [3, 1]}]}
    (stage.folder / "plan.json").write_text(json.dumps(plan))
    reassign.says("--execute --reassignment-json-file plan.json", "Successfully started")
    stage.wait_for("the move", lambda: replicas(stage, "moved") == [3, 1] and stage.is_whole())
    reassign.says("--verify --reassignment-json-file plan.json", "moved-0 is completed")

    expect("the leader after the move", stage.leader("moved", 0), 1)
    Tool(stage, "leader-election").says("--election-type preferred --topic moved --partition 0", "Success.*moved-0")
    stage.wait_for("the preferred leader", lambda: stage.leader("moved", 0) == 3)
    topics.says("--describe --topic moved", "Leader: 3 Replicas: 3,1 Isr: (1,3|3,1) ")
    expect("the moved records", Reader(stage, ["moved"]).read_all(), {("moved", "key"): values})


def throttle_a_move(stage: Stage) -> None:
    topics, reassign, configs = (Tool(stage, name) for name in ("topics", "reassign-partitions", "configs"))
    topics.says("--create --topic slow --replica-assignment 1")
    writer = Writer(stage)
    for _ in range(20):
        writer.write("slow", "key", "x" * 100_000)
        writer.flush()

    plan = {"version": 1, "partitions": [{"topic": "slow", "partition": 0, "replicas": [2]}]}
    (stage.folder / "slow.json").write_text(json.dumps(plan))
    reassign.says("--execute --reassignment-json-file slow.json --throttle 100", "throttle limit was set to 100 B/s")
    reassign.says("--verify --reassignment-json-file slow.json", "slow-0 is still in progress")
    reassign.says("--execute --additional --reassignment-json-file slow.json --throttle 100000000")
    stage.wait_for("the move", lambda: replicas(stage, "slow") == [2])
    reassign.says("--verify --reassignment-json-file slow.json", "slow-0 is completed", "Clearing broker-level")
    left = configs.says("--describe --entity-type brokers", "Dynamic configs for broker 2")
    expect("throttles that are left", re.findall(r"\S+throttled\S+", left), [])


def replicas(stage: Stage, topic: str) -> list[int]:
    return list(stage.admin().list_topics(timeout=PATIENCE).topics[topic].partitions[0].replicas)


def describe_cluster(stage: Stage) -> None:
    quorum = Tool(stage, "metadata-quorum")
    voters = [rf'^CurrentVoters:.*"id": {node},' for node in NODES]
    quorum.says("describe --status", "^LeaderId: [123]$", *voters)
    rows = re.findall(r"^\d .* (\w+) ?$", quorum.says("describe --replication"), re.MULTILINE)
    expect("the quorum", rows, ["Leader", "Follower", "Follower"])
    levels = {"transaction": 2, "group": 1, "share": 1}
    features = [f"{name}.version .* FinalizedVersionLevel: {level}" for name, level in levels.items()]
    Tool(stage, "features").says("describe", *features)


def change_log_levels(stage: Stage) -> None:
    configs = Tool(stage, "configs")
    loggers = re.findall(r"(\S+)=[A-Z]+ sensitive", configs.says("--broker-logger 1 --describe", "spool.replica="))
    configs.says(f"--broker-logger 1 --alter --add-config {','.join(f'{name}=OFF' for name in loggers)}", "Completed")
    configs.says("--broker-logger 1 --describe", *(f"{name}=OFF sensitive" for name in loggers))


def end_transaction(stage: Stage) -> None:
    transactions = Tool(stage, "transactions")
    stage.create("pending")
    settings = {"transactional.id": "stuck", "transaction.timeout.ms": 900_000, **QUIET}
    producer = Producer({"bootstrap.servers": stage.bootstrap, **settings})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce("pending", key="key", value="aborted", partition=0)
    expect("unsent records", producer.flush(PATIENCE), 0)

    transactions.says("list", r"^stuck [123] \d+ Ongoing")
    transactions.says("describe --transactional-id stuck", "stuck .* Ongoing 900000 .* pending-0")
    transactions.says("describe-producers --topic pending --partition 0", r"^\d+ 0 -1 0 \d+ 0 ?$")
    for scope in ["--topic pending", f"--broker-id {stage.leader('pending', 0) % len(NODES) + 1}"]:
        hanging = transactions.says(f"find-hanging {scope} --max-transaction-timeout 0", "^Topic ")
        expect("hanging transactions", hanging.splitlines()[1:], [])
    transactions.says("forceTerminateTransaction --transactionalId stuck")
    transactions.says("list", r"^stuck [123] \d+ (Empty|CompleteAbort)")
    writer = Writer(stage)
    writer.producer.produce("pending", key="key", value="later", partition=0)
    writer.flush()
    reader = Reader(stage, ["pending"])
    stage.wait_for("the record behind the transaction", reader.poll)
    expect("the committed records", reader.records, {("pending", "key"): ["later"]})


with set_stage() as stage:
    stage.start_brokers("auto.leader.rebalance.enable=false")
    move_partition(stage)
    throttle_a_move(stage)
    describe_cluster(stage)
    end_transaction(stage)
    change_log_levels(stage)
    print("topics, reassign-partitions, leader-election, metadata-quorum, features, transactions, configs")
