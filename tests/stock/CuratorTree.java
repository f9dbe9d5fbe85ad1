import java.util.List;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.data.Stat;

/** Uses the tree through Curator. The only argument is the connect string. */
public class CuratorTree extends Stock {
    public static void main(String[] arguments) throws Exception {
        try (CuratorFramework client = curator(arguments[0])) {
            useTheTree(client);
            outlastKills(client);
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

    static void outlastKills(CuratorFramework client) throws Exception {
        var events = new Events();
        client.getData().usingWatcher(events).forPath("/signal");
        var mutex = new InterProcessMutex(client, "/lock");
        mutex.acquire();

        throughKills(() -> reconnect(client));
        client.setData().forPath("/signal");
        events.expect("NodeDataChanged /signal");
        expect(1, mutex.getParticipantNodes().size());
        mutex.release();
    }
}
