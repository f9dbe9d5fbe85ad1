import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryForever;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.ZooKeeper;

/** What the Java programs share. Each takes the connect string as its only argument. */
class Stock {
    /** This is shorter than the test's time limit, so that a hang fails here, with a stack trace. */
    static final int TIMEOUT_SECONDS = 45;

    interface Step {
        void run() throws Exception;
    }

    static ZooKeeper zooKeeper(String hosts) throws Exception {
        var client = new ZooKeeper(hosts, 30_000, event -> {});
        reconnect(client);
        return client;
    }

    static CuratorFramework curator(String hosts) {
        CuratorFramework client = CuratorFrameworkFactory.newClient(hosts, new RetryForever(50));
        client.start();
        return client;
    }

    /** Waits for an answer. After a kill, that shows that the client has reached a running member. */
    static void reconnect(ZooKeeper client) throws Exception {
        retrying(() -> client.exists("/", false));
    }

    static void reconnect(CuratorFramework client) throws Exception {
        client.checkExists().forPath("/");
    }

    static <T> T retrying(Callable<T> request) throws Exception {
        while (true) {
            try {
                return request.call();
            } catch (KeeperException.ConnectionLossException lost) {
                // The next request waits in the client for its next attempt to connect.
            }
        }
    }

    /** Lets the test kill each member, and runs the steps while that member is down. */
    static void throughKills(Step... steps) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        while (input.readLine() != null) {
            for (Step step : steps) {
                step.run();
            }
            System.out.println("ready");
        }
    }

    /** Runs a step on a thread of its own. A failure there ends the program. */
    static Future<?> background(Step step) {
        var finished = new CompletableFuture<>();
        var thread = new Thread(() -> {
            try {
                step.run();
                finished.complete(null);
            } catch (Throwable failure) {
                abort(failure);
            }
        });
        thread.setDaemon(true);
        thread.start();
        return finished;
    }

    static void await(Future<?> future) throws Exception {
        future.get(TIMEOUT_SECONDS, TimeUnit.SECONDS);
    }

    static void abort(Throwable failure) {
        failure.printStackTrace();
        System.exit(1);
    }

    static void expect(Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError("expected " + expected + ", but got " + actual);
        }
    }

    static void eventually(Object expected, Callable<?> actual) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(TIMEOUT_SECONDS);
        Object seen;
        while (!Objects.equals(expected, seen = actual.call()) && System.nanoTime() < deadline) {
            Thread.sleep(5);
        }
        expect(expected, seen);
    }

    static void until(Callable<Boolean> condition) throws Exception {
        eventually(true, condition);
    }

    static void expectError(KeeperException.Code code, Step request) throws Exception {
        try {
            request.run();
        } catch (KeeperException error) {
            expect(code, error.code());
            return;
        }
        throw new AssertionError("expected " + code + ", but it succeeded");
    }
}
