"""What the kazoo programs share. Each takes the connect string as its only argument."""

import logging
import os
import sys
import threading
import time
import traceback

from kazoo.client import KazooClient

# This is shorter than the test's time limit, so that a hang fails here, with a stack trace.
TIMEOUT_SECONDS = 45

logging.disable(logging.ERROR)


def connect():
    forever = {"max_tries": -1, "delay": 0.01, "max_delay": 0.1}
    client = KazooClient(sys.argv[1], timeout=30, connection_retry=forever, command_retry=forever)
    client.start()
    return client


def reconnect(*clients):
    """Waits for answers. After a kill, they show that the clients have reached running members."""
    for client in clients:
        client.retry(client.exists, "/")


def through_kills(*steps):
    """Lets the test kill each member, and runs the steps while that member is down."""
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
    thread.join(TIMEOUT_SECONDS)
    assert not thread.is_alive()


def eventually(expected, actual):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (seen := actual()) != expected:
        assert time.monotonic() < deadline, f"expected {expected}, but got {seen}"
        time.sleep(0.005)


def until(condition):
    eventually(True, condition)
