import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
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
import org.apache.zookeeper.AsyncCallback.DataCallback;
import org.apache.zookeeper.AsyncCallback.StatCallback;
import org.apache.zookeeper.CreateMode;

/**
 * Generates load with ZooKeeper's Java client or Curator's mutex, with a thread for each connection.
 *
 * <p>The arguments are {@code mutex|get|set HOSTS ROOT CONNECTIONS DEPTH MILLIS}. The output is the
 * JSON form of the benchmark's {@code Measurement}.
 */
public class Load {
    /** The load runs for this long before it is measured, because this JVM needs warming too. */
    static final long WARM_UP_NANOS = 4_000_000_000L;

    static final int MAX_OPERATIONS = 20_000_000;
    static final int VALUE_BYTES = 100;
    static final int ANY_VERSION = -1;
    static final int OK = 0;

    static final long[] latencyNanos = new long[MAX_OPERATIONS];
    static final AtomicInteger operations = new AtomicInteger();
    static final AtomicBoolean isLockHeld = new AtomicBoolean();

    /** Only the operations that finish between these two readings of {@link System#nanoTime} count. */
    static volatile long measureFrom;
    static volatile long measureUntil;

    /** The error code of any request that failed. */
    static volatile int failure = OK;

    public static void main(String[] arguments) throws Exception {
        String call = arguments[0];
        String[] hosts = arguments[1].split(",");
        String root = arguments[2];
        int connections = Integer.parseInt(arguments[3]);
        int depth = Integer.parseInt(arguments[4]);
        long nanos = Long.parseLong(arguments[5]) * 1_000_000;

        var workers = new ArrayList<Callable<Void>>();
        for (int index = 0; index < connections; index++) {
            var client = connect(hosts[index % hosts.length]);
            String ownPath = root + "-" + index;
            client.create().withMode(CreateMode.EPHEMERAL).forPath(ownPath, new byte[VALUE_BYTES]);
            workers.add(() -> {
                try (client) {
                    if (call.equals("mutex")) {
                        contend(client, root);
                    } else {
                        pipeline(client, call, ownPath, depth);
                    }
                    return null;
                }
            });
        }
        measureFrom = System.nanoTime() + WARM_UP_NANOS;
        measureUntil = measureFrom + nanos;
        runAll(workers);
        printMeasurement(nanos);
    }

    static CuratorFramework connect(String host) {
        var client = CuratorFrameworkFactory.builder()
                .connectString(host)
                .ensembleTracker(false)
                .retryPolicy(new RetryOneTime(100))
                .build();
        client.start();
        return client;
    }

    static void runAll(List<Callable<Void>> workers) throws Exception {
        var threads = Executors.newCachedThreadPool();
        try {
            for (var result : threads.invokeAll(workers)) {
                result.get();
            }
        } finally {
            threads.shutdown();
        }
    }

    static void contend(CuratorFramework client, String path) throws Exception {
        var mutex = new InterProcessMutex(client, path);
        for (long began = System.nanoTime(); began < measureUntil; began = System.nanoTime()) {
            mutex.acquire();
            if (isLockHeld.getAndSet(true)) {
                throw new AssertionError("two contenders held the lock at once");
            }
            isLockHeld.set(false);
            mutex.release();
            record(began);
        }
    }

    /** Keeps {@code depth} asynchronous requests in flight. Each has its start time as its context. */
    static void pipeline(CuratorFramework curator, String call, String path, int depth) throws Exception {
        var client = curator.getZookeeperClient().getZooKeeper();
        var window = new Semaphore(depth);
        DataCallback onRead = (code, znode, began, data, stat) -> complete(code, (Long) began, window);
        StatCallback onWrite = (code, znode, began, stat) -> complete(code, (Long) began, window);
        while (System.nanoTime() < measureUntil) {
            window.acquire();
            if (call.equals("get")) {
                client.getData(path, false, onRead, System.nanoTime());
            } else {
                client.setData(path, new byte[VALUE_BYTES], ANY_VERSION, onWrite, System.nanoTime());
            }
        }
        // All the permits are back once the last reply has come.
        window.acquire(depth);
        if (failure != OK) {
            throw new AssertionError("a request failed with " + failure);
        }
    }

    static void complete(int code, long began, Semaphore window) {
        if (code != OK) {
            failure = code;
        }
        record(began);
        window.release();
    }

    static void record(long began) {
        long now = System.nanoTime();
        if (measureFrom <= now && now < measureUntil) {
            latencyNanos[operations.getAndIncrement()] = now - began;
        }
    }

    static void printMeasurement(long nanos) {
        int count = operations.get();
        long[] sorted = Arrays.stream(latencyNanos, 0, count).sorted().toArray();
        System.out.printf(
                Locale.ROOT,
                "{\"value\": %f, \"latencies\": {\"median\": %f, \"p99\": %f, \"longest\": %f}}%n",
                count * 1e9 / nanos,
                sorted[count / 2] / 1e6,
                sorted[(int) (count * 0.99)] / 1e6,
                sorted[count - 1] / 1e6);
    }
}
