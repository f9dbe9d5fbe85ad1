"""Runs kazoo's recipes side by side on three sessions.

Each recipe is a generator. The code up to its first yield runs before the kills, and it goes on to
its next yield after each kill.
"""

import threading
from functools import partial

from stock import background, connect, eventually, finish, reconnect, through_kills, until

clients = ann, bob, cat = connect(), connect(), connect()


def children(path):
    return len(ann.retry(ann.get_children, path))


def contest(make_round):
    """Each session repeats a round, so that a kill finds it holding, waiting or asking."""
    rounds = dict.fromkeys(clients, 0)

    def contend(client):
        run_round = make_round(client)
        while True:
            run_round()
            rounds[client] += 1
            # Nobody gets far ahead, or a recipe that is unfair could starve a contender.
            until(lambda: rounds[client] < min(rounds.values()) + 3)

    for client in clients:
        background(partial(contend, client))
    while True:
        goal = min(rounds.values()) + 6
        until(lambda goal=goal: min(rounds.values()) >= goal)
        yield


def occupy(permit, client):
    """Holds the lock for the length of a write, which gives a wrongful holder time to show up."""
    assert permit.acquire(blocking=False), "the lock has two holders"
    client.retry(client.set, "/", b"")
    permit.release()


def lock():
    permit = threading.Lock()

    def hold(lock):
        with lock:
            occupy(permit, lock.client)

    return contest(lambda client: partial(hold, client.Lock("/lock")))


def election():
    permit = threading.Lock()
    return contest(lambda client: partial(client.Election("/election").run, occupy, permit, client))


def counter():
    """kazoo repeats an addition whose reply was lost, so values may be skipped but never shared."""
    owners = {}

    def add(counter):
        counter += 1
        this_round = object()
        assert owners.setdefault(counter.post_value, this_round) is this_round

    return contest(lambda client: partial(add, client.Counter("/counter")))


def read_write_lock():
    """This is no contest, because in kazoo 2.8 a reader also waits for later writers."""
    readers = [ann.ReadLock("/rw"), bob.ReadLock("/rw")]
    writer = cat.WriteLock("/rw")
    while True:
        assert all(reader.acquire() for reader in readers)
        writing = background(writer.acquire)
        eventually(3, lambda: children("/rw"))
        yield
        for reader in readers:
            assert not writer.is_acquired
            reader.release()
        finish(writing)
        assert not readers[0].acquire(blocking=False)
        assert writer.release()


def semaphore():
    first, second, third = (client.Semaphore("/leases", max_leases=2) for client in clients)
    assert first.acquire() and second.acquire()
    while True:
        assert not third.acquire(blocking=False)
        waiting = background(third.acquire)
        yield
        assert not third.is_acquired
        assert first.release()
        finish(waiting)
        first, second, third = second, third, first


def barrier():
    """kazoo's barriers lose their watches with the connection, so nobody waits during a kill."""
    ours, theirs = ann.Barrier("/barrier"), bob.Barrier("/barrier")
    while True:
        ours.create()
        yield
        bob.sync("/barrier")
        waiter = background(theirs.wait)
        assert not theirs.wait(0.1) and waiter.is_alive()
        assert ours.remove()
        finish(waiter)


def double_barrier():
    early, late = bob.DoubleBarrier("/double", 2), ann.DoubleBarrier("/double", 2)
    ann.create("/double")
    while True:
        yield
        entering = background(early.enter)
        eventually(1, lambda: children("/double"))
        assert entering.is_alive()
        late.enter()
        finish(entering)
        assert early.participating and late.participating
        leaving = background(early.leave)
        late.leave()
        finish(leaving)
        eventually(0, lambda: children("/double"))


def queue():
    producer, consumer = ann.Queue("/queue"), bob.Queue("/queue")
    while True:
        producer.put(b"second")
        producer.put(b"third")
        producer.put(b"first", priority=1)
        yield
        eventually(3, lambda: len(consumer))
        assert [consumer.get() for _ in range(4)] == [b"first", b"second", b"third", None]


def locking_queue():
    holder, rival = bob.LockingQueue("/jobs"), cat.LockingQueue("/jobs")
    while True:
        holder.put_all([b"first", b"second"])
        assert holder.get() == b"first"
        yield
        cat.sync("/jobs")
        assert rival.get() == b"second"
        assert holder.consume() and rival.consume()
        assert len(rival) == 0


def party():
    host, guest = ann.Party("/party", "ann"), bob.Party("/party", "bob")
    host.join()
    while True:
        guest.join()
        yield
        eventually(["ann", "bob"], lambda: sorted(host))
        assert guest.leave()
        eventually(["ann"], lambda: list(host))


recipes = [lock(), semaphore(), election(), counter(), read_write_lock()]
recipes += [barrier(), double_barrier(), queue(), locking_queue(), party()]


def advance():
    reconnect(*clients)
    for recipe in recipes:
        next(recipe)


advance()
through_kills(advance)
print("done")
