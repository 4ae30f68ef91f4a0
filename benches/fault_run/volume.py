"""A small ext4 file system in an image, and what can go wrong with it."""

import ctypes
import itertools
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from comparison.system import BenchError, output_of

CLONE_NEWNS = 0x2_0000
IMAGE_BYTES = 1 << 30
INODES = 4096


def leave_the_machines_mounts() -> None:
    """What is mounted from now on vanishes with this process and its children."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise BenchError(f"cannot make a mount namespace ({os.strerror(ctypes.get_errno())}); run as root")
    output_of(["mount", "--make-rprivate", "/"], 30)


class Volume:
    def __init__(self, path: Path) -> None:
        self.path, self._image = path, path.with_suffix(".image")
        with self._image.open("wb") as image:
            image.truncate(IMAGE_BYTES)
        output_of(["mkfs.ext4", "-q", "-m", "0", "-N", str(INODES), self._image], 60)
        path.mkdir()
        output_of(["mount", "-o", "loop", self._image, path], 30)

    def close(self) -> None:
        output_of(["umount", "--lazy", self.path], 30)
        self._image.unlink()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        output_of(["fsfreeze", "--freeze", self.path], 60)
        try:
            yield
        finally:
            output_of(["fsfreeze", "--unfreeze", self.path], 60)

    @contextmanager
    def full(self) -> Iterator[None]:
        """To its last block. Each size takes what the one before has left."""
        with self._fillers() as names:
            for size in (64 << 20, 1 << 20, 4096):
                with suppress(OSError):
                    for name in names:
                        with name.open("wb") as filler:
                            os.posix_fallocate(filler.fileno(), 0, size)
            yield

    @contextmanager
    def out_of_inodes(self) -> Iterator[None]:
        with self._fillers() as names:
            with suppress(OSError):
                for name in names:
                    name.touch()
            yield

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Another program writes and syncs as fast as it can."""
        with self._fillers() as names:
            loop = 'while :; do dd if=/dev/zero of="$0" bs=4M count=64 conv=fsync,notrunc status=none; done'
            with subprocess.Popen(["timeout", "120", "sh", "-c", loop, next(names)]) as writer:
                try:
                    yield
                finally:
                    writer.terminate()

    @contextmanager
    def _fillers(self) -> Iterator[Iterator[Path]]:
        try:
            yield map(self.path.joinpath, map("filler-{}".format, itertools.count()))
        finally:
            for filler in self.path.glob("filler-*"):
                filler.unlink()
