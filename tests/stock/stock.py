"""What the kazoo programs share. Each takes the connect string as its only argument."""

import logging
import os
import sys
import threading
import time
import traceback

from kazoo.client import KazooClient

# Less than the test's own, so that a hang shows where in the program it is.
PATIENCE_SECONDS = 45

logging.disable(logging.ERROR)


def connect():
    forever = {"max_tries": -1, "delay": 0.01, "max_delay": 0.1}
    client = KazooClient(sys.argv[1], timeout=30, connection_retry=forever, command_retry=forever)
    client.start()
    return client


def reconnect(*clients):
    """Waits for answers. Once a kill is over, only a running member can give one."""
    for client in clients:
        client.retry(client.exists, "/")


def through_kills(*steps):
    """Lets the test kill each member in turn, and runs the steps while that member is down."""
    print("ready")
    for _ in sys.stdin:
        for step in steps:
            step()
        print("ready")


def background(step):
    """Runs a step on a thread of its own. A failure there ends the program."""

    def run():
        try:
            step()
        except Exception:  # noqa: BLE001
            traceback.print_exc()
            os._exit(1)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def finish(thread):
    thread.join(PATIENCE_SECONDS)
    assert not thread.is_alive()


def eventually(expected, actual):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (seen := actual()) != expected:
        assert time.monotonic() < deadline, f"expected {expected}, but got {seen}"
        time.sleep(0.005)


def until(condition):
    eventually(True, condition)
