import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;

/** Takes and releases Curator's locks as told: {@code try|take KIND PATH}, or {@code release}. */
public class CuratorLocks {
    static AutoCloseable held;

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        try (CuratorFramework client = Stock.curator(arguments[0])) {
            for (String line; (line = input.readLine()) != null; ) {
                String[] words = line.split(" ");
                if (words[0].equals("release")) {
                    held.close();
                    System.out.println("released");
                } else {
                    System.out.println(acquire(client, words[1], words[2], words[0].equals("try") ? 1 : 50));
                }
            }
        }
    }

    static boolean acquire(CuratorFramework client, String kind, String path, int seconds) throws Exception {
        if (kind.equals("latch")) {
            var latch = new LeaderLatch(client, path, "java");
            latch.start();
            held = latch;
            boolean leads = latch.await(seconds, TimeUnit.SECONDS);
            if (!leads) {
                latch.close();
            }
            return leads;
        }
        InterProcessMutex lock = switch (kind) {
            case "read" -> new InterProcessReadWriteLock(client, path).readLock();
            case "write" -> new InterProcessReadWriteLock(client, path).writeLock();
            default -> new InterProcessMutex(client, path);
        };
        held = lock::release;
        return lock.acquire(seconds, TimeUnit.SECONDS);
    }
}
