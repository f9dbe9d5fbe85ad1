import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;

/** Threads that take turns without a break, so that a kill finds them holding, waiting or asking. */
class Contest extends Stock {
    /** Nobody gets further ahead than this, or an unfair lock could starve a contender. */
    private static final int LEAD = 3;

    private final Semaphore seats;
    private final List<AtomicInteger> turns = new CopyOnWriteArrayList<>();
    private final List<Future<?>> contenders = new ArrayList<>();
    private volatile boolean isOver;

    Contest(int seats) {
        this.seats = new Semaphore(seats);
    }

    void join(Step turn) {
        var taken = new AtomicInteger();
        turns.add(taken);
        contenders.add(background(() -> {
            while (!isOver) {
                turn.run();
                taken.incrementAndGet();
                until(() -> isOver || taken.get() < fewestTurns() + LEAD);
            }
        }));
    }

    /** Called with the lock held. The seats are free unless the lock has let in too many. */
    void occupy(int wanted, Step work) throws Exception {
        if (!seats.tryAcquire(wanted)) {
            abort(new AssertionError("the lock has too many holders"));
        }
        work.run();
        seats.release(wanted);
    }

    /** Waits until every contender has had several more turns. */
    void awaitTurns() throws Exception {
        int goal = fewestTurns() + 2 * LEAD;
        until(() -> fewestTurns() >= goal);
    }

    /** Stops the contenders, and returns how many turns they had in all. */
    int finish() throws Exception {
        isOver = true;
        for (Future<?> contender : contenders) {
            await(contender);
        }
        return turns.stream().mapToInt(AtomicInteger::get).sum();
    }

    private int fewestTurns() {
        return turns.stream().mapToInt(AtomicInteger::get).min().orElseThrow();
    }
}
