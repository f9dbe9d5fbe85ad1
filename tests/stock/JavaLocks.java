import static org.apache.zookeeper.ZooDefs.Ids.OPEN_ACL_UNSAFE;

import java.util.Comparator;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.Stat;

/** The two textbook locks, on the plain client. Each lock is all that protects a counter. */
public class JavaLocks extends Stock {
    interface Lock {
        /** Waits for the lock, and returns the znode whose deletion releases it. */
        String acquire(ZooKeeper client, String path) throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        ZooKeeper client = zooKeeper(arguments[0]);
        Contest race = contest(arguments[0], client, "/race", JavaLocks::race);
        Contest queue = contest(arguments[0], client, "/queue", JavaLocks::queue);
        race.awaitProgress();
        queue.awaitProgress();
        throughKills(race::awaitProgress, queue::awaitProgress);
        checkCounter(client, "/race", race.finish());
        checkCounter(client, "/queue", queue.finish());
        System.out.println("done");
    }

    /** Everyone tries to create one znode, and the losers watch it. */
    static String race(ZooKeeper client, String path) throws Exception {
        String node = path + "/holder";
        while (true) {
            try {
                return retrying(() -> client.create(node, null, OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL));
            } catch (KeeperException.NodeExistsException taken) {
                // A create whose reply was lost may have won.
                if (owns(client, node)) {
                    return node;
                }
                awaitDeletion(client, node);
            }
        }
    }

    /** Everyone creates a numbered znode, and watches the znode before its own. */
    static String queue(ZooKeeper client, String path) throws Exception {
        String prefix = client.getSessionId() + "-";
        while (true) {
            List<String> line = retrying(() -> client.getChildren(path, false));
            line.sort(Comparator.comparing(name -> name.substring(name.length() - 10)));
            int place = line.stream().map(name -> name.startsWith(prefix)).toList().indexOf(true);
            if (place == 0) {
                return path + "/" + line.get(0);
            } else if (place > 0) {
                awaitDeletion(client, path + "/" + line.get(place - 1));
            } else {
                try {
                    client.create(path + "/" + prefix, null, OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL_SEQUENTIAL);
                } catch (KeeperException.ConnectionLossException lost) {
                    // The next listing shows whether it happened.
                }
            }
        }
    }

    /** Only the deletion ends the wait, so a watch that a kill loses leaves it stuck. */
    static void awaitDeletion(ZooKeeper client, String node) throws Exception {
        var gone = new CompletableFuture<>();
        Watcher watcher = event -> {
            if (event.getType() != Watcher.Event.EventType.None) {
                gone.complete(null);
            }
        };
        try {
            retrying(() -> client.getData(node, watcher, null));
            await(gone);
        } catch (KeeperException.NoNodeException alreadyGone) {
            // Unlike exists, getData leaves no watch on a missing znode.
        }
    }

    /** A blind retry of the delete could remove the next holder's znode. */
    static void release(ZooKeeper client, String node) throws Exception {
        retrying(() -> {
            if (owns(client, node)) {
                client.delete(node, -1);
            }
            return null;
        });
    }

    static boolean owns(ZooKeeper client, String node) throws Exception {
        Stat stat = retrying(() -> client.exists(node, false));
        return stat != null && stat.getEphemeralOwner() == client.getSessionId();
    }

    static Contest contest(String hosts, ZooKeeper creator, String path, Lock lock) throws Exception {
        creator.create(path, "0".getBytes(), OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
        var contest = new Contest(1);
        for (int i = 0; i < 4; i++) {
            ZooKeeper client = zooKeeper(hosts);
            contest.join(() -> {
                String node = lock.acquire(client, path);
                contest.occupy(1, () -> {
                    byte[] next = Integer.toString(counter(client, path) + 1).getBytes();
                    retrying(() -> client.setData(path, next, -1));
                });
                release(client, node);
            });
        }
        return contest;
    }

    static int counter(ZooKeeper client, String path) throws Exception {
        return Integer.parseInt(new String(retrying(() -> client.getData(path, false, null))));
    }

    static void checkCounter(ZooKeeper client, String path, int rounds) throws Exception {
        eventually(List.of(), () -> retrying(() -> client.getChildren(path, false)));
        eventually(rounds, () -> counter(client, path));
    }
}
