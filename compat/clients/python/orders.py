"""Reads the orders of compat/README.md, and passes each to the method of that name."""

import sys


def serve(adapter: object) -> None:
    print("none gzip snappy lz4 zstd admin", flush=True)
    for line in sys.stdin:
        order, *words = line.split()
        print(*getattr(adapter, order)(*words) or [], flush=True)
