//! One change to a znode that many connections watch. The figure is the median time from sending
//! the change until a watcher hears of it.

use std::time::Instant;

use anyhow::Result;
use paddock_proto::request::{AddWatch, CreateFlags, Read, WatchMode};
use paddock_proto::{Encode, OpCode};
use paddock_testkit::requests::{create_with_data, set, watching};

use super::round::Round;
use crate::clients::raw::Connection;
use crate::meter::{Measurement, Meter, run_all};

#[derive(Clone, Copy)]
pub enum WatchKind {
    OneShot,
    PersistentRecursive,
}

pub async fn run(kind: WatchKind, round: &Round<'_>) -> Result<Measurement> {
    let path = &round.root;
    let mut connections =
        Connection::open_many(round.addresses, round.shape.connections + 1).await?;
    let (writer, watchers) = connections.split_last_mut().expect("one more was opened");
    writer.call(create_with_data(path, b"", CreateFlags::EPHEMERAL)).await?;

    let watch = match kind {
        WatchKind::OneShot => Read::Exists(watching(path)),
        WatchKind::PersistentRecursive => {
            Read::AddWatch(AddWatch { path: path.into(), mode: WatchMode::Recursive })
        }
    };
    // Without the sync, a member that did not have the znode yet would report its creation instead.
    let sync_and_watch = [(OpCode::SYNC, path.clone()).to_bytes(), watch.to_bytes()];

    let meter = Meter::start(round.time);
    loop {
        run_all(watchers.iter_mut().map(|watcher| watcher.call_all(&sync_and_watch))).await?;
        let sent_at = Instant::now();
        let all_notified = run_all(watchers.iter_mut().map(async |watcher| {
            watcher.wait_for_event().await?;
            meter.record(sent_at, Instant::now());
            Ok(())
        }));
        tokio::try_join!(biased; writer.call(set(path, b"x")), all_notified)?;
        if meter.is_over() {
            break;
        }
    }
    Connection::close_all(connections).await?;
    Ok(meter.finish()?.by_median_latency())
}
