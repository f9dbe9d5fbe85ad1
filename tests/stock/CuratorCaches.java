import java.util.Collection;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.ReentrantLock;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.cache.ChildData;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.NodeCache;
import org.apache.curator.framework.recipes.cache.PathChildrenCache;
import org.apache.curator.framework.recipes.cache.TreeCache;

/**
 * Curator's caches, each on its own session, follow a tree that is written to during the kills.
 */
@SuppressWarnings("deprecation")
public class CuratorCaches extends Stock {
    static final Map<String, String> written = new TreeMap<>();
    static CuratorFramework writer;

    public static void main(String[] arguments) throws Exception {
        writer = curator(arguments[0]);
        writer.create().forPath("/tree");
        var current = CuratorCache.build(curator(arguments[0]), "/tree");
        var tree = new TreeCache(curator(arguments[0]), "/tree");
        var children = new PathChildrenCache(curator(arguments[0]), "/tree", true);
        var node = new NodeCache(curator(arguments[0]), "/tree/latest");
        current.start();
        tree.start();
        children.start();
        node.start();

        var pause = new ReentrantLock(true);
        var steps = new AtomicInteger();
        background(() -> {
            while (true) {
                pause.lock();
                write(steps.getAndIncrement());
                pause.unlock();
            }
        });
        Step check = () -> {
            int goal = steps.get() + 20;
            until(() -> steps.get() > goal);
            pause.lock();
            eventually(written, () -> contents(current.stream().toList()));
            eventually(written, () -> {
                var cached = tree.getCurrentChildren("/tree");
                return cached == null ? null : contents(cached.values());
            });
            eventually(written, () -> contents(children.getCurrentData()));
            eventually(written.get("/tree/latest"), () -> text(node.getCurrentData()));
            pause.unlock();
        };
        check.run();
        throughKills(check);
        System.out.println("done");
    }

    /** A numbered znode is changed or deleted only once, so no later write hides a missed one. */
    static void write(int step) throws Exception {
        put("/tree/" + step, "new");
        put("/tree/latest", Integer.toString(step));
        String old = "/tree/" + step / 2;
        if (step % 4 == 0) {
            put(old, "changed");
        } else if (step % 4 == 2) {
            writer.delete().quietly().forPath(old);
            written.remove(old);
        }
    }

    static void put(String path, String text) throws Exception {
        writer.create().orSetData().forPath(path, text.getBytes());
        written.put(path, text);
    }

    static Map<String, String> contents(Collection<ChildData> nodes) {
        var contents = new TreeMap<String, String>();
        nodes.forEach(node -> contents.put(node.getPath(), text(node)));
        contents.remove("/tree");
        return contents;
    }

    static String text(ChildData node) {
        return node == null ? null : new String(node.getData());
    }
}
