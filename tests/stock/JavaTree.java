import static org.apache.zookeeper.ZooDefs.Ids.CREATOR_ALL_ACL;
import static org.apache.zookeeper.ZooDefs.Ids.OPEN_ACL_UNSAFE;

import java.util.List;
import java.util.Set;
import org.apache.zookeeper.AddWatchMode;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException.Code;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult;
import org.apache.zookeeper.Watcher.WatcherType;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.admin.ZooKeeperAdmin;
import org.apache.zookeeper.data.ClientInfo;
import org.apache.zookeeper.data.Stat;
import org.apache.zookeeper.server.auth.DigestAuthenticationProvider;

/**
 * Uses the plain client's wider interface. Each method sets one part up before the kills, and returns
 * the check to run after each kill.
 */
public class JavaTree extends Stock {
    static ZooKeeper client;
    static ZooKeeper other;

    public static void main(String[] arguments) throws Exception {
        client = zooKeeper(arguments[0]);
        other = zooKeeper(arguments[0]);
        throughKills(() -> reconnect(client), () -> reconnect(other), ephemerals(), ttlNodes(), multi(),
                digestAcls(), persistentWatches(), removedWatches(), configuration(arguments[0]));
        client.close();
        eventually(0, () -> other.getAllChildrenNumber("/owned"));
        System.out.println("done");
    }

    static String create(ZooKeeper creator, String path, CreateMode mode) throws Exception {
        return creator.create(path, "one".getBytes(), OPEN_ACL_UNSAFE, mode);
    }

    static Step ephemerals() throws Exception {
        create(client, "/owned", CreateMode.PERSISTENT);
        create(client, "/owned/box", CreateMode.CONTAINER);
        create(other, "/theirs", CreateMode.EPHEMERAL);
        create(client, "/owned/box/a", CreateMode.EPHEMERAL);
        create(client, "/mine", CreateMode.EPHEMERAL);
        return () -> {
            expect(Set.of("/mine", "/owned/box/a"), Set.copyOf(client.getEphemerals()));
            expect(List.of("/owned/box/a"), client.getEphemerals("/owned"));
            expect(2, client.getAllChildrenNumber("/owned"));
        };
    }

    static Step ttlNodes() throws Exception {
        client.create("/lasting", null, OPEN_ACL_UNSAFE, CreateMode.PERSISTENT_WITH_TTL, null, 3_600_000);
        return () -> {
            String brief = client.create("/brief-", null, OPEN_ACL_UNSAFE,
                    CreateMode.PERSISTENT_SEQUENTIAL_WITH_TTL, new Stat(), 100);
            eventually(null, () -> client.exists(brief, false));
            expect(0, client.exists("/lasting", false).getVersion());
        };
    }

    static Step multi() throws Exception {
        create(client, "/multi", CreateMode.PERSISTENT);
        return () -> {
            int version = client.exists("/multi", false).getVersion();
            Op create = Op.create("/multi/a", "new".getBytes(), OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
            expectError(Code.BADVERSION, () -> client.multi(List.of(create, Op.check("/multi", version + 1))));
            var written = client.multi(List.of(create, Op.setData("/multi", null, version)));
            expect("/multi/a", ((OpResult.CreateResult) written.get(0)).getPath());
            expect(version + 1, ((OpResult.SetDataResult) written.get(1)).getStat().getVersion());

            var read = client.multi(List.of(Op.getChildren("/multi"), Op.getData("/none"), Op.getData("/multi/a")));
            expect(List.of("a"), ((OpResult.GetChildrenResult) read.get(0)).getChildren());
            expect(Code.NONODE.intValue(), ((OpResult.ErrorResult) read.get(1)).getErr());
            expect("new", new String(((OpResult.GetDataResult) read.get(2)).getData()));
            client.multi(List.of(Op.check("/multi", version + 1), Op.delete("/multi/a", 0)));
        };
    }

    static Step digestAcls() throws Exception {
        client.addAuthInfo("digest", "ann:secret".getBytes());
        other.addAuthInfo("digest", "ann:guess".getBytes());
        client.create("/private", "one".getBytes(), CREATOR_ALL_ACL, CreateMode.PERSISTENT);
        return () -> {
            expect(Set.of(new ClientInfo("ip", "127.0.0.1"), new ClientInfo("digest", "ann")),
                    Set.copyOf(client.whoAmI()));
            expect(DigestAuthenticationProvider.generateDigest("ann:secret"),
                    client.getACL("/private", null).get(0).getId().getId());
            expect("one", new String(client.getData("/private", false, null)));
            expectError(Code.NOAUTH, () -> other.setData("/private", null, -1));
            expectError(Code.NOAUTH, () -> other.getData("/private", false, null));
        };
    }

    static Step persistentWatches() throws Exception {
        var node = new Events();
        var tree = new Events();
        client.addWatch("/node", node, AddWatchMode.PERSISTENT);
        client.addWatch("/tree", tree, AddWatchMode.PERSISTENT_RECURSIVE);
        return () -> {
            for (String path : List.of("/node", "/tree")) {
                create(other, path, CreateMode.PERSISTENT);
                create(other, path + "/a", CreateMode.PERSISTENT);
                other.setData(path + "/a", null, 0);
                other.delete(path + "/a", 1);
                other.delete(path, 0);
            }
            node.expect("NodeCreated /node", "NodeChildrenChanged /node", "NodeChildrenChanged /node",
                    "NodeDeleted /node");
            tree.expect("NodeCreated /tree", "NodeCreated /tree/a", "NodeDataChanged /tree/a",
                    "NodeDeleted /tree/a", "NodeDeleted /tree");
        };
    }

    /** The watches that this step removes were set before the kill, perhaps on another member. */
    static Step removedWatches() throws Exception {
        var events = new Events();
        create(client, "/removed", CreateMode.PERSISTENT);
        Step watch = () -> {
            client.getData("/removed", events, null);
            client.getChildren("/removed", events);
        };
        watch.run();
        return () -> {
            client.removeWatches("/removed", events, WatcherType.Children, false);
            client.removeAllWatches("/removed", WatcherType.Data, false);
            events.expect("ChildWatchRemoved /removed", "DataWatchRemoved /removed");
            expectError(Code.NOWATCHER, () -> client.removeAllWatches("/removed", WatcherType.Data, false));
            watch.run();
        };
    }

    static Step configuration(String hosts) throws Exception {
        var admin = new ZooKeeperAdmin(hosts, 30_000, event -> {});
        return () -> {
            reconnect(admin);
            expectError(Code.RECONFIGDISABLED, () -> admin.reconfigure(null, "3", null, -1, null));
            String members = new String(client.getConfig(false, null));
            expect(List.of("server.1", "server.2", "server.3", "version"),
                    members.lines().map(line -> line.split("=")[0]).toList());
        };
    }
}
