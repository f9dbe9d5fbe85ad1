"""kazoo's watchers, each on its own session, catch up with what they missed while disconnected."""

import itertools
import threading

from kazoo.client import KazooState
from kazoo.recipe.cache import TreeCache
from stock import connect, eventually, reconnect, through_kills

writer = connect()
writer.create("/tree/latest", makepath=True)
written = {}
seen = {}
rounds = itertools.count()
may_reconnect = threading.Event()


def hold_back(state):
    """Keeps a session that a kill has cut off from reconnecting until the writes are over.

    The session then surely misses the writes. Also, TreeCache's own threads race if a znode goes
    while it reconnects.
    """
    if state == KazooState.SUSPENDED:
        may_reconnect.wait()


def connect_watcher():
    client = connect()
    client.add_listener(hold_back)
    return client


connect_watcher().DataWatch("/tree/latest", lambda data, _: seen.update(latest=data))
connect_watcher().ChildrenWatch("/tree", lambda names: seen.update(names=set(names)))
cache = TreeCache(connect_watcher(), "/tree")
cache.start()


def put(name, data):
    writer.ensure_path(f"/tree/{name}")
    writer.set(f"/tree/{name}", data)
    written[name] = data


def cached():
    nodes = {name: cache.get_data(f"/tree/{name}") for name in cache.get_children("/tree", ())}
    return {name: node and node.data for name, node in nodes.items()}


def write_and_check():
    reconnect(writer)
    number = next(rounds)
    put("latest", b"%d" % number)
    put(f"kept-{number}", b"new")
    put(f"brief-{number}", b"new")
    if number > 0:
        put(f"kept-{number - 1}", b"changed")
        writer.delete(f"/tree/brief-{number - 1}")
        del written[f"brief-{number - 1}"]
    may_reconnect.set()
    eventually({"latest": written["latest"], "names": set(written)}, lambda: seen)
    eventually(written, cached)
    may_reconnect.clear()


write_and_check()
through_kills(write_and_check)
print("done")
