"""Log4j 2's Kafka appender must deliver the lines of Chatter.java, to a topic that does not exist yet."""

import subprocess

from stage import JAVA, PATIENCE, expect, set_stage
from traffic import Reader

COUNT = 200

with set_stage() as stage:
    stage.start_brokers()
    flags = ["-Dlog4j2.configurationFile=kafka-appender.xml", f"-Dbrokers={stage.bootstrap}"]
    subprocess.run([*JAVA, *flags, "Chatter", str(COUNT)], check=True, timeout=PATIENCE)
    lines = [*(f"INFO shop order {number} costs 5 €" for number in range(COUNT)), "ERROR shop closing: sold out"]
    expect("the topic", Reader(stage, ["logs"]).read_all(), {("logs", ""): lines})
    print(f"{len(lines)} log lines in order")
