import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.Watcher;

/** A watcher that keeps its events, as {@code TYPE PATH}, except those about the connection. */
class Events implements Watcher {
    private final BlockingQueue<String> events = new LinkedBlockingQueue<>();

    @Override
    public void process(WatchedEvent event) {
        if (event.getType() != Event.EventType.None) {
            events.add(event.getType() + " " + event.getPath());
        }
    }

    /** Checks that these come next, in this order. */
    void expect(String... expected) throws Exception {
        for (String event : expected) {
            Stock.expect(event, events.poll(Stock.TIMEOUT_SECONDS, TimeUnit.SECONDS));
        }
    }
}
