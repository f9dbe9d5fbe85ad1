//! The same random requests go to ZooKeeper and to Paddock, and every reply and event must agree.
//!
//! Paddock follows ZooKeeper 3.9, and Debian has 3.8. The generator avoids the requests on which
//! those differ: `exists` on a znode that may not be read, `create2` in a multi, `checkWatches`,
//! and two kinds of watch from one connection on one path. It also gives no step of a multi flags
//! that its opcode cannot have. No client sends that, and the two servers refuse it in different
//! ways.

mod side;

use std::sync::Arc;

use paddock_platform::{Clock, Moment, Platform, SystemClock};

use self::side::Side;
use crate::generator::Generator;
use crate::support::*;
use crate::zookeeper::ZooKeeper;

const SEEDS: u64 = 30;
const STEPS: u64 = 400;

/// A clock whose monotonic time stands still, so that Paddock's reaper deletes no containers. The
/// test's ZooKeeper deletes none either.
struct StoppedClock;

impl Clock for StoppedClock {
    fn now(&self) -> Moment {
        Moment::default()
    }

    fn unix_millis(&self) -> i64 {
        SystemClock.unix_millis()
    }
}

#[tokio::test]
async fn paddock_answers_as_zookeeper_does() -> Result<()> {
    let platform = Platform { clock: Arc::new(StoppedClock), ..Platform::default() };
    let paddock = start_with(1, move |config| config.platform(platform.clone())).await?;
    let zookeeper = ZooKeeper::standalone("").await?;

    let mut differences = Vec::new();
    let mut successes = 0;
    for seed in 0..SEEDS {
        let mut generator = Generator::new(seed);
        generator.may_hide_znodes = seed % 3 == 0;
        let mut theirs = Side::open(&zookeeper.address, &generator.root).await?;
        let mut ours = Side::open(&paddock.connect_string(), &generator.root).await?;
        for step in 1..=STEPS {
            let session = generator.session();
            let request = generator.request(session);
            let (expected, actual) = tokio::try_join!(
                theirs.send(step, session, &request),
                ours.send(step, session, &request)
            )?;
            successes += u64::from(expected.code == 0);
            if expected != actual {
                differences.push(format!(
                    "seed {seed}, step {step}, session {session}: {request:?}\n  \
                     ZooKeeper: {expected:?}\n  Paddock:   {actual:?}"
                ));
                break;
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    // Two servers that refused everything would agree too.
    assert!(successes > SEEDS * STEPS / 4, "only {successes} requests succeeded");
    Ok(())
}
