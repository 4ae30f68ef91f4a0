"""A loadgen that runs in the background while something is done to its brokers."""

import json
import re
import signal
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .brokers import Topic
from .store import Json
from .system import BenchError, last_lines, wait_until
from .tools import loadgen_command

# A progress line from within the measured window.
MEASURING = re.compile(r"^ *\d+ s .*acked", re.MULTILINE)


class Load:
    def __init__(self, process: subprocess.Popen[bytes], log: Path, result: Path) -> None:
        self._process = process
        self._log = log
        self._result = result

    def check_running(self) -> None:
        if self._process.poll() is not None:
            raise BenchError(f"loadgen ended early: {last_lines(self._log.read_text('latin-1'))}")

    def is_measuring(self) -> bool:
        self.check_running()
        return MEASURING.search(self._log.read_text("latin-1")) is not None

    def finish(self, timeout: float) -> Json:
        """Ends the window, and waits until what was sent is acknowledged and has been checked."""
        self.check_running()
        self._process.send_signal(signal.SIGUSR1)
        wait_until(lambda: self._process.poll() is not None, "loadgen to finish", timeout)
        if not self._result.exists():
            raise BenchError(f"loadgen failed: {last_lines(self._log.read_text('latin-1'))}")
        result: Json = json.loads(self._result.read_bytes())
        return result


@contextmanager
def running(
    binary: Path, cores: Collection[int], topic: Topic, flags: Sequence[str], directory: Path
) -> Iterator[Load]:
    """A load that has been measured for a second. Its `--duration` is only a bound."""
    log, result = directory / "loadgen.log", directory / "loadgen.json"
    result.unlink(missing_ok=True)
    command = loadgen_command(binary, cores, topic, flags, result)
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            load = Load(process, log, result)
            wait_until(load.is_measuring, "loadgen to start")
            yield load
        finally:
            process.kill()
