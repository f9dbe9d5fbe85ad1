import java.util.List;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryForever;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.Watcher.Event.EventType;
import org.apache.zookeeper.data.Stat;

/** Uses the tree through Curator. The only argument is the connect string. */
public class CuratorTree {
    public static void main(String[] arguments) throws Exception {
        try (CuratorFramework client = CuratorFrameworkFactory.newClient(arguments[0], new RetryForever(50))) {
            client.start();
            useTheTree(client);
            outlastRestarts(client);
        }
        System.out.println("done");
    }

    static void useTheTree(CuratorFramework client) throws Exception {
        Stat stat = new Stat();
        String job = client.create().storingStatIn(stat).creatingParentContainersIfNeeded()
                .withMode(CreateMode.EPHEMERAL_SEQUENTIAL).forPath("/jobs/job-", "one".getBytes());
        expect("/jobs/job-0000000000", job);
        expect(client.getZookeeperClient().getZooKeeper().getSessionId(), stat.getEphemeralOwner());
        expect(List.of("job-0000000000"), client.getChildren().forPath("/jobs"));
        expect(1, client.setData().withVersion(0).forPath(job, "two".getBytes()).getVersion());

        var step = client.transactionOp();
        try {
            client.transaction().forOperations(step.create().forPath("/signal"), step.check().withVersion(0).forPath(job));
            throw new AssertionError("a stale version passed");
        } catch (KeeperException.BadVersionException expected) {
            expect(null, client.checkExists().forPath("/signal"));
        }
        client.transaction().forOperations(step.create().forPath("/signal"), step.delete().forPath(job));
    }

    static void outlastRestarts(CuratorFramework client) throws Exception {
        var changes = new LinkedBlockingQueue<EventType>();
        Watcher watcher = event -> {
            if (event.getType() != EventType.None) {
                changes.add(event.getType());
            }
        };
        client.getData().usingWatcher(watcher).forPath("/signal");
        var mutex = new InterProcessMutex(client, "/lock");
        mutex.acquire();

        System.out.println("restart the members");
        expect(EventType.NodeDataChanged, changes.poll(50, TimeUnit.SECONDS));
        expect(1, mutex.getParticipantNodes().size());
        mutex.release();
    }

    static void expect(Object expected, Object actual) {
        if (!java.util.Objects.equals(expected, actual)) {
            throw new AssertionError("expected " + expected + ", but got " + actual);
        }
    }
}
