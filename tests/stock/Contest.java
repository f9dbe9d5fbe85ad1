import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;

/** Threads that take and release a lock without a break, so that a kill finds them holding, waiting or asking. */
class Contest extends Stock {
    /** No contender gets more rounds ahead of the slowest than this, or an unfair lock could starve that one. */
    private static final int LEAD = 3;

    private final Semaphore permits;
    private final List<AtomicInteger> rounds = new CopyOnWriteArrayList<>();
    private final List<Future<?>> contenders = new ArrayList<>();
    private volatile boolean isOver;

    /** {@code permits} is the number of holders that the lock may have at once. */
    Contest(int permits) {
        this.permits = new Semaphore(permits);
    }

    /** Adds a contender, which runs {@code round} again and again on a thread of its own. */
    void join(Step round) {
        var taken = new AtomicInteger();
        rounds.add(taken);
        contenders.add(background(() -> {
            while (!isOver) {
                round.run();
                taken.incrementAndGet();
                until(() -> isOver || taken.get() < fewestRounds() + LEAD);
            }
        }));
    }

    /** Runs a holder's work, and ends the program if the lock has let in too many holders. */
    void occupy(int wanted, Step work) throws Exception {
        if (!permits.tryAcquire(wanted)) {
            abort(new AssertionError("the lock has too many holders"));
        }
        work.run();
        permits.release(wanted);
    }

    /** Waits until every contender has finished several more rounds. */
    void awaitProgress() throws Exception {
        int goal = fewestRounds() + 2 * LEAD;
        until(() -> fewestRounds() >= goal);
    }

    /** Stops the contenders, and returns how many rounds they finished in all. */
    int finish() throws Exception {
        isOver = true;
        for (Future<?> contender : contenders) {
            await(contender);
        }
        return rounds.stream().mapToInt(AtomicInteger::get).sum();
    }

    private int fewestRounds() {
        return rounds.stream().mapToInt(AtomicInteger::get).min().orElseThrow();
    }
}
