"""Uses the tree through kazoo. The only argument is the connect string."""

import queue
import threading

from kazoo.exceptions import BadVersionError, NodeExistsError, NoNodeError, RolledBackError
from stock import connect, reconnect, through_kills


def refused(error, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except error:
        return True
    return False


client = connect()
assert client.command(b"ruok") == "imok"

path, stat = client.create("/a", b"one", include_data=True)
assert (path, stat.version, stat.dataLength) == ("/a", 0, 3)
assert refused(NodeExistsError, client.create, "/a")
assert client.create("/a/job-", sequence=True) == "/a/job-0000000000"
client.create("/a/mine", None, ephemeral=True)
data, stat = client.get("/a/mine")
assert data is None and stat.ephemeralOwner == client.client_id[0]

events = queue.Queue()
client.get("/a", watch=events.put)
client.get_children("/a", watch=events.put)
assert client.set("/a", b"two", version=0).version == 1
assert refused(BadVersionError, client.set, "/a", b"three", version=0)
client.delete("/a/job-0000000000")
assert [events.get(timeout=30).type for _ in range(2)] == ["CHANGED", "CHILD"]
assert client.get_children("/a", include_data=True)[1].cversion == 3
assert client.sync("/a") == "/a"

transaction = client.transaction()
transaction.create("/b")
transaction.delete("/missing")
assert [type(result) for result in transaction.commit()] == [RolledBackError, NoNodeError]
transaction = client.transaction()
transaction.check("/a", 1)
transaction.create("/signal")
assert transaction.commit() == [True, "/signal"]

signalled = threading.Event()
client.DataWatch("/signal", lambda data, _: signalled.set() if data == b"go on" else None)
session = client.client_id[0]
with client.Lock("/lock"):
    through_kills(lambda: reconnect(client))
    client.set("/signal", b"go on")
    assert signalled.wait(50)
assert client.client_id[0] == session and client.exists("/a/mine")
client.stop()
print("done")
