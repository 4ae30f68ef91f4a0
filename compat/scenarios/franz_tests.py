"""Runs franz-go's own integration tests. The last arguments are their binary, their source, and `quick` or `full`."""

import os
import re
import subprocess
import sys
from pathlib import Path

from stage import NODES, expect, set_stage

# Each of these skips itself. Any other test that does so fails the check.
LEFT_OUT = {
    "TestConsumeRegexShareSkipsInternal": "Spool has no share groups",
    "TestShareGroup": "Spool has no share groups",
    "TestShareGroupAckOnClose": "Spool has no share groups",
    "TestShareGroupETL": "Spool has no share groups",
    "TestShareGroupOffsetsAdmin": "Spool has no share groups",
    "TestOAuthAuth": "Spool has no OAuth",
    "TestIssueProduceBrokerTooOldFailsRecords": "it needs a broker that does not list Produce 2",
}
# The other tests of the package never reach the brokers.
USES_BROKERS = re.compile(r"\b(tmpTopic\w*\(|tmpGroup\(|newTestClient\(|adm\(|getSeedBrokers\(|scramSeeds|oauthSeeds)")
QUICK = {"KGO_TEST_RECORDS": "10000", "KGO_TEST_MAX_TOPIC_PARTS": "3"}


def integration_tests(source: Path) -> list[str]:
    text = "".join(file.read_text() for file in sorted(source.glob("*_test.go")))
    functions = re.findall(r"^func (Test\w+)\((.*?)^}", text, re.MULTILINE | re.DOTALL)
    return [name for name, body in functions if USES_BROKERS.search(body)]


def tests_that(outcome: str, output: str) -> set[str]:
    return set(re.findall(rf"--- {outcome}: (\S+)", output))


with set_stage() as stage:
    binary, source, size = sys.argv[3:]
    secured = {node: stage.new_address() for node in NODES}
    stage.start_brokers(
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms=SCRAM-SHA-256",
        'sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required user_tester="made-up";',
        more_listeners={node: f"SASL_PLAINTEXT://{address}" for node, address in secured.items()},
    )
    environment = {
        **os.environ,
        "KGO_SEEDS": stage.bootstrap,
        "KGO_TEST_SCRAM_SEEDS": ",".join(secured.values()),
        "KGO_TEST_SCRAM": "tester:made-up",
        "KGO_LOG_LEVEL": "none",
        **({} if size == "full" else QUICK),
    }
    names = integration_tests(Path(source))
    command = [binary, "-test.v", "-test.timeout=20m", "-test.parallel=4", f"-test.run=^({'|'.join(names)})$"]
    run = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, errors="replace", check=False)
    print(run.stdout, file=sys.stderr)
    expect("failed tests", (tests_that("FAIL", run.stdout), run.returncode), (set(), 0))
    expect("skipped tests", tests_that("SKIP", run.stdout), LEFT_OUT.keys())
    passed = tests_that("PASS", run.stdout) & set(names)
    expect("passed tests", passed, set(names) - LEFT_OUT.keys())
    print(f"{len(passed)} tests; left out:", "; ".join(f"{name} ({why})" for name, why in LEFT_OUT.items()))
