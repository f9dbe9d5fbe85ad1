//! An ephemeral node never goes early, and never outlives its session.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Verdict, final_read, successes, violation};
use crate::history::{Kind, Operation};
use crate::nemesis::MOST_DRIFT;
use crate::process::SESSION_TIMEOUT;

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    let mut listings = Vec::new();
    for listing in successes(operations, "list") {
        listings.push((listing, listing.output::<BTreeSet<u64>>()?));
    }
    let mut sessions = BTreeMap::<_, Vec<_>>::new();
    for operation in operations.iter().filter(|operation| operation.key != 0) {
        sessions.entry(operation.key).or_default().push(*operation);
    }
    let after = |earlier: &Operation| {
        &listings[listings.partition_point(|(listing, _)| listing.invoked < earlier.completed)..]
    };

    for (session, life) in &sessions {
        let end = life.iter().find(|operation| {
            operation.kind == Kind::Ok && ["close", "expired"].contains(&&*operation.f)
        });
        // A node cannot come back, so the first listing after the end is enough.
        if let Some(end) = end
            && let Some((listing, _)) =
                after(end).first().filter(|(_, nodes)| nodes.contains(session))
        {
            return violation("a node outlived its session", [*end, *listing]);
        }

        let (Some(create), Some(ping)) =
            (successes(life, "create").next(), successes(life, "ping").next_back())
        else {
            continue;
        };
        let Some((gone, _)) = after(create).iter().find(|(_, nodes)| !nodes.contains(session))
        else {
            continue;
        };
        let was_closed = life
            .iter()
            .any(|operation| operation.f == "close" && operation.invoked < gone.completed);
        // The leader's clock may run fast.
        if !was_closed
            && gone.completed.time()
                < ping.invoked.time() + SESSION_TIMEOUT.div_f64(1.0 + MOST_DRIFT)
        {
            return violation(
                "a node went within a timeout of an answered ping",
                [create, ping, *gone],
            );
        }
    }
    let last = final_read(operations)?;
    if last.output::<Vec<u64>>()?.is_empty() {
        Ok(())
    } else {
        violation("nodes are left long after their sessions fell silent", [last])
    }
}
