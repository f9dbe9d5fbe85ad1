"""Takes and releases kazoo's lock as told: `try mutex PATH`, `take mutex PATH` or `release`."""

import sys

from stock import connect

client = connect()
lock = None
for line in sys.stdin:
    words = line.split()
    if words[0] == "release":
        print(lock.release())
    else:
        lock = client.Lock(words[2], "python", extra_lock_patterns=["-lock-"])
        print(str(lock.acquire(blocking=words[0] == "take")).lower())
client.stop()
