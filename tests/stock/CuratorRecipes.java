import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.barriers.DistributedBarrier;
import org.apache.curator.framework.recipes.barriers.DistributedDoubleBarrier;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.LeaderSelector;
import org.apache.curator.framework.recipes.leader.LeaderSelectorListener;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.framework.recipes.locks.Lease;
import org.apache.curator.framework.recipes.nodes.GroupMember;
import org.apache.curator.framework.recipes.nodes.PersistentNode;
import org.apache.curator.framework.recipes.nodes.PersistentTtlNode;
import org.apache.curator.framework.recipes.queue.SimpleDistributedQueue;
import org.apache.curator.framework.recipes.shared.SharedCount;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryForever;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.data.Stat;

/**
 * Runs Curator's recipes side by side on three sessions. Each recipe's method sets it up before the
 * kills, and returns the check to run after each kill.
 */
public class CuratorRecipes extends Stock {
    static CuratorFramework ann, bob, cat;
    static List<CuratorFramework> clients;
    static final List<Step> lastChecks = new ArrayList<>();

    public static void main(String[] arguments) throws Exception {
        ann = curator(arguments[0]);
        bob = curator(arguments[0]);
        cat = curator(arguments[0]);
        clients = List.of(ann, bob, cat);
        throughKills(() -> reconnect(ann), () -> reconnect(bob), () -> reconnect(cat), mutex(), readWriteLock(),
                semaphore(), leaderSelector(), atomicLong(), leaderLatch(), barrier(), doubleBarrier(),
                sharedCount(), queue(), persistentNode(), persistentTtlNode(), groupMember());
        for (Step check : lastChecks) {
            check.run();
        }
        System.out.println("done");
    }

    static int children(String path) throws Exception {
        Stat stat = ann.checkExists().forPath(path);
        return stat == null ? 0 : stat.getNumChildren();
    }

    /** Holds the lock for the length of a write, which gives a wrongful holder time to show up. */
    static void occupy(Contest contest, int permits, CuratorFramework client) throws Exception {
        contest.occupy(permits, () -> client.setData().forPath("/"));
    }

    static void contend(Contest contest, int permits, CuratorFramework client, InterProcessLock lock) {
        contest.join(() -> {
            lock.acquire();
            occupy(contest, permits, client);
            lock.release();
        });
    }

    /** Every contender must make progress after each kill, and leave nothing under the path in the end. */
    static Step supervise(Contest contest, String path) throws Exception {
        contest.awaitProgress();
        lastChecks.add(() -> {
            contest.finish();
            eventually(0, () -> children(path));
        });
        return contest::awaitProgress;
    }

    static Step mutex() throws Exception {
        var contest = new Contest(1);
        clients.forEach(client -> contend(contest, 1, client, new InterProcessMutex(client, "/mutex")));
        return supervise(contest, "/mutex");
    }

    static Step readWriteLock() throws Exception {
        var contest = new Contest(clients.size());
        for (CuratorFramework client : clients) {
            var lock = new InterProcessReadWriteLock(client, "/rw");
            contend(contest, 1, client, lock.readLock());
            contend(contest, clients.size(), client, lock.writeLock());
        }
        return supervise(contest, "/rw");
    }

    /** This is no contest, because Curator's leases are handed out too slowly for brief holders to overlap. */
    static Step semaphore() throws Exception {
        var held = new LinkedBlockingQueue<Lease>(new InterProcessSemaphoreV2(ann, "/semaphore", 2).acquire(2));
        var waiter = new InterProcessSemaphoreV2(bob, "/semaphore", 2);
        Step queueUp = () -> {
            background(() -> held.add(waiter.acquire()));
            eventually(3, () -> children("/semaphore/leases"));
        };
        queueUp.run();
        return () -> {
            expect(2, held.size());
            held.remove().close();
            eventually(2, held::size);
            eventually(2, () -> children("/semaphore/leases"));
            queueUp.run();
        };
    }

    static Step leaderSelector() throws Exception {
        var contest = new Contest(1);
        for (CuratorFramework client : clients) {
            var terms = new Semaphore(0);
            var selector = new LeaderSelector(client, "/selector", new LeaderSelectorListener() {
                @Override
                public void takeLeadership(CuratorFramework leader) throws Exception {
                    occupy(contest, 1, leader);
                    terms.release();
                }

                /** The leader carries on while disconnected, which is safe only if the session survives. */
                @Override
                public void stateChanged(CuratorFramework leader, ConnectionState state) {}
            });
            selector.start();
            contest.join(() -> {
                terms.acquire();
                until(selector::requeue);
            });
        }
        return supervise(contest, "/selector");
    }

    /** Curator repeats an increment whose reply was lost, so values may be skipped but never shared. */
    static Step atomicLong() throws Exception {
        var contest = new Contest(0);
        Set<Long> values = ConcurrentHashMap.newKeySet();
        for (CuratorFramework client : clients) {
            var counter = new DistributedAtomicLong(client, "/long", new RetryForever(1));
            contest.join(() -> {
                var result = counter.increment();
                expect(true, result.succeeded() && values.add(result.postValue()));
            });
        }
        lastChecks.add(() -> {
            expect(contest.finish(), values.size());
            var counter = new DistributedAtomicLong(ann, "/long", new RetryForever(1));
            eventually(values.stream().max(Long::compare).orElseThrow(), () -> counter.get().postValue());
        });
        return contest::awaitProgress;
    }

    /** After each kill the leader resigns and joins again, so every latch gets to lead. */
    static Step leaderLatch() throws Exception {
        var line = new ArrayList<LeaderLatch>();
        var owners = new ArrayList<CuratorFramework>(clients);
        Step join = () -> {
            var latch = new LeaderLatch(owners.get(line.size()), "/latch");
            latch.start();
            line.add(latch);
            until(() -> latch.getOurPath() != null);
        };
        Step firstLeads = () -> eventually(List.of(true, false, false),
                () -> line.stream().map(LeaderLatch::hasLeadership).toList());
        while (line.size() < owners.size()) {
            join.run();
        }
        return () -> {
            firstLeads.run();
            line.remove(0).close();
            owners.add(owners.remove(0));
            join.run();
            firstLeads.run();
        };
    }

    static Step barrier() throws Exception {
        var barrier = new DistributedBarrier(ann, "/barrier");
        barrier.setBarrier();
        until(() -> bob.checkExists().forPath("/barrier") != null);
        Future<?> waiter = background(new DistributedBarrier(bob, "/barrier")::waitOnBarrier);
        lastChecks.add(() -> {
            barrier.removeBarrier();
            await(waiter);
        });
        return () -> expect(false, waiter.isDone());
    }

    /** This recipe gives up when its connection breaks, so nobody waits in it during a kill. */
    static Step doubleBarrier() {
        return () -> {
            String path = ann.create().withMode(CreateMode.PERSISTENT_SEQUENTIAL).forPath("/double-");
            var early = new DistributedDoubleBarrier(bob, path, 2);
            var late = new DistributedDoubleBarrier(ann, path, 2);
            Future<?> entered = background(early::enter);
            eventually(1, () -> children(path));
            expect(false, entered.isDone());
            late.enter();
            await(entered);
            Future<?> left = background(early::leave);
            late.leave();
            await(left);
            eventually(0, () -> children(path));
        };
    }

    static Step sharedCount() throws Exception {
        var writer = new SharedCount(ann, "/count", 0);
        var reader = new SharedCount(bob, "/count", 0);
        writer.start();
        reader.start();
        return () -> {
            var old = reader.getVersionedValue();
            expect(true, writer.trySetCount(writer.getVersionedValue(), old.getValue() + 1));
            eventually(old.getValue() + 1, reader::getCount);
            expect(false, reader.trySetCount(old, -1));
        };
    }

    /** The consumer is waiting on an empty queue at each kill. */
    static Step queue() {
        var producer = new SimpleDistributedQueue(bob, "/queue");
        var consumer = new SimpleDistributedQueue(cat, "/queue");
        var taken = new LinkedBlockingQueue<String>();
        background(() -> {
            while (true) {
                taken.add(new String(consumer.take()));
            }
        });
        return () -> {
            List<String> items = List.of("one", "two", "three");
            for (String item : items) {
                producer.offer(item.getBytes());
            }
            for (String item : items) {
                expect(item, taken.poll(TIMEOUT_SECONDS, TimeUnit.SECONDS));
            }
        };
    }

    /** The delete fails unless the znode has outlasted the kill, or been put back. */
    static Step persistentNode() throws Exception {
        var node = new PersistentNode(bob, CreateMode.EPHEMERAL, false, "/node", "here".getBytes());
        node.start();
        expect(true, node.waitForInitialCreate(TIMEOUT_SECONDS, TimeUnit.SECONDS));
        return () -> {
            ann.delete().forPath("/node");
            until(() -> ann.checkExists().forPath("/node") != null);
            expect("here", new String(ann.getData().forPath("/node")));
        };
    }

    /** The znode is a container, kept alive by a TTL child that the recipe keeps touching. */
    static Step persistentTtlNode() throws Exception {
        var node = new PersistentTtlNode(cat, "/ttl", 1000, "here".getBytes());
        node.start();
        Step awaitTouch = () -> {
            long now = cat.setData().forPath("/").getMzxid();
            until(() -> {
                Stat touch = cat.checkExists().forPath("/ttl/" + PersistentTtlNode.DEFAULT_CHILD_NODE_NAME);
                return touch != null && touch.getMzxid() > now;
            });
        };
        lastChecks.add(() -> {
            awaitTouch.run();
            node.close();
            eventually(null, () -> cat.checkExists().forPath("/ttl"));
        });
        return awaitTouch;
    }

    static Step groupMember() throws Exception {
        var watcher = new GroupMember(ann, "/group", "ann");
        watcher.start();
        new GroupMember(bob, "/group", "bob").start();
        return () -> {
            try (var visitor = new GroupMember(cat, "/group", "cat")) {
                visitor.start();
                eventually(Set.of("ann", "bob", "cat"), () -> watcher.getCurrentMembers().keySet());
            }
            eventually(Set.of("ann", "bob"), () -> watcher.getCurrentMembers().keySet());
        };
    }
}
