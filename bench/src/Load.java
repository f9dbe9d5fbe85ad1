import java.util.ArrayList;
import java.util.Arrays;
import java.util.Locale;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryOneTime;
import org.apache.zookeeper.CreateMode;

/** Takes {@code mutex|get|set HOSTS ROOT CONNECTIONS DEPTH MILLIS}, and prints a measurement as JSON. */
public class Load {
    /** This program's own JVM needs warming too. */
    static final long WARM_UP_NANOS = 4_000_000_000L;

    static final long[] latencies = new long[20_000_000];
    static final AtomicInteger count = new AtomicInteger();
    static final AtomicBoolean isHeld = new AtomicBoolean();
    static volatile long start, end;
    static volatile int failure;

    public static void main(String[] arguments) throws Exception {
        String kind = arguments[0], root = arguments[2];
        String[] hosts = arguments[1].split(",");
        int connections = Integer.parseInt(arguments[3]), depth = Integer.parseInt(arguments[4]);
        long nanos = Long.parseLong(arguments[5]) * 1_000_000;

        var workers = new ArrayList<Callable<Void>>();
        for (int index = 0; index < connections; index++) {
            var client = CuratorFrameworkFactory.builder().connectString(hosts[index % hosts.length])
                    .ensembleTracker(false).retryPolicy(new RetryOneTime(100)).build();
            client.start();
            String own = client.create().withMode(CreateMode.EPHEMERAL).forPath(root + "-" + index, new byte[100]);
            workers.add(() -> kind.equals("mutex") ? lock(client, root) : pipeline(client, kind, own, depth));
        }
        start = System.nanoTime() + WARM_UP_NANOS;
        end = start + nanos;
        var threads = Executors.newCachedThreadPool();
        try {
            for (var result : threads.invokeAll(workers)) {
                result.get();
            }
        } finally {
            threads.shutdown();
        }
        long[] sorted = Arrays.stream(latencies, 0, count.get()).sorted().toArray();
        System.out.printf(Locale.ROOT, "{\"value\": %f, \"latencies\": [%f, %f, %f]}%n", sorted.length * 1e9 / nanos,
                sorted[sorted.length / 2] / 1e6, sorted[(int) (sorted.length * 0.99)] / 1e6, sorted[sorted.length - 1] / 1e6);
    }

    static Void lock(CuratorFramework client, String root) throws Exception {
        try (client) {
            var mutex = new InterProcessMutex(client, root);
            for (long began; (began = System.nanoTime()) < end; record(began)) {
                mutex.acquire();
                if (isHeld.getAndSet(true)) {
                    throw new AssertionError("two contenders held the lock at once");
                }
                isHeld.set(false);
                mutex.release();
            }
            return null;
        }
    }

    static Void pipeline(CuratorFramework curator, String kind, String own, int depth) throws Exception {
        try (curator) {
            var client = curator.getZookeeperClient().getZooKeeper();
            var room = new Semaphore(depth);
            while (System.nanoTime() < end) {
                room.acquire();
                if (kind.equals("get")) {
                    client.getData(own, false, (code, path, began, data, stat) -> finish(code, began, room), System.nanoTime());
                } else {
                    client.setData(own, new byte[100], -1, (code, path, began, stat) -> finish(code, began, room), System.nanoTime());
                }
            }
            room.acquire(depth);
            if (failure != 0) {
                throw new AssertionError("a request failed with " + failure);
            }
            return null;
        }
    }

    static void finish(int code, Object began, Semaphore room) {
        if (code != 0) {
            failure = code;
        }
        record((Long) began);
        room.release();
    }

    static void record(long began) {
        long now = System.nanoTime();
        if (start <= now && now < end) {
            latencies[count.getAndIncrement()] = now - began;
        }
    }
}
