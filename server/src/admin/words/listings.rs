//! The words that list connections, sessions and watches: `cons`, `dump`, `wchs`, `wchc` and
//! `wchp`.
//!
//! A listing can have millions of lines. So it is made a slice at a time, while clients go on, and
//! does not show one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use paddock_platform::Clock;
use paddock_proto::{OpCode, SessionId};

use crate::admin::sessions::session_ids;
use crate::raft::Replicated;
use crate::service::{ConnectionReport, LatencyMs, Monitor};
use crate::state::{Branches, work};

/// The paths of ephemeral znodes can be far larger than the tree. `dump` leaves out those past
/// this.
const MAX_DUMP_BYTES: usize = 64 << 20;

/// `wchc` and `wchp` end at about this length.
const MAX_WATCHES_BYTES: usize = 128 << 20;

const LEFT_OUT: &str = "(left out)";

/// One line for each connection, as in `stat` and `dump`.
pub async fn connections(monitor: &Monitor) -> String {
    connection_lines(monitor, |_| String::new()).await
}

/// One line for each connection, as in `cons`.
pub async fn connections_in_full(monitor: &Monitor, clock: &dyn Clock) -> String {
    connection_lines(monitor, |connection| details(connection, clock)).await
}

async fn connection_lines(
    monitor: &Monitor,
    details: impl Fn(&ConnectionReport) -> String,
) -> String {
    let mut pacer = monitor.pacer();
    let mut text = String::new();
    for connection in monitor.connections() {
        pacer.spend(2 * work::NODE).await;
        // A connection without an address has not finished its handshake.
        let Some(peer) = connection.usage.peer else { continue };
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let queued = connection.unanswered as u64;
        let received = connection.usage.traffic.replies + queued;
        let sent = connection.usage.traffic.packets_sent();
        let details = details(&connection);
        text += &format!(" /{peer}[1](queued={queued},recved={received},sent={sent}{details})\n");
    }
    text + "\n"
}

fn details(connection: &ConnectionReport, clock: &dyn Clock) -> String {
    let ConnectionReport { session, timeout, usage, .. } = connection;
    let LatencyMs { least, mean, most } = usage.traffic.latency_ms();
    let last = usage.traffic.last_reply;
    let last_age_ms = clock.now().since(last.sent).as_millis() as i64;
    format!(
        ",sid={session},lop={operation},est={established},to={timeout},lcxid={xid:#x},lzxid={zxid},\
         lresp={responded},llat={latency},minlat={least},avglat={mean:.0},maxlat={most}",
        operation = abbreviation(usage.last_opcode),
        established = usage.since_unix_ms,
        timeout = timeout.as_millis(),
        xid = i64::from(last.xid.0),
        zxid = last.zxid,
        responded = (clock.unix_millis() - last_age_ms).max(usage.since_unix_ms),
        latency = last.latency.as_millis(),
    )
}

pub async fn dump(replicated: &Replicated, monitor: &Monitor) -> String {
    let mut pacer = monitor.pacer();
    let mut sessions = Section::default();
    let mut owners = Section::default();
    let mut path_bytes = 0;
    for id in session_ids(replicated) {
        let work = work::of_session_end(replicated.state.read().tree(), id);
        pacer.spend(work::NODE + work).await;

        let state = replicated.state.read();
        let tree = state.tree();
        let Some(session) = state.session(id) else { continue };
        sessions.add(&format!("{id}\t{}ms\n", session.timeout().as_millis()));
        if tree.ephemeral_weight(id) == 0 {
            continue;
        }
        owners.add(&format!("{id}:\n"));
        if path_bytes <= MAX_DUMP_BYTES {
            Branches::to(tree.ephemerals(id), tree).for_each_leaf(tree, |leaf| {
                path_bytes += leaf.path.len();
                if path_bytes <= MAX_DUMP_BYTES {
                    put_item(&mut owners.text, leaf.path);
                }
            });
        }
        if path_bytes > MAX_DUMP_BYTES {
            put_item(&mut owners.text, LEFT_OUT);
        }
    }
    let connections = connections(monitor).await;
    format!(
        "SessionTracker dump:\nGlobal Sessions({}):\n{}\
         ephemeral nodes dump:\nSessions with Ephemerals ({}):\n{}\
         Connections dump:\n{connections}",
        sessions.count, sessions.text, owners.count, owners.text,
    )
}

/// A part of `dump`, whose heading counts its entries.
#[derive(Default)]
struct Section {
    count: usize,
    text: String,
}

impl Section {
    fn add(&mut self, entry: &str) {
        self.count += 1;
        self.text += entry;
    }
}

pub async fn watch_counts(monitor: &Monitor) -> String {
    let mut all_sessions = BTreeSet::new();
    let mut paths = 0;
    let mut watches = 0;
    let count = |_: &str, sessions: Vec<SessionId>| {
        paths += 1;
        watches += sessions.len();
        all_sessions.extend(sessions);
        true
    };
    monitor.for_each_watched_path(count).await;
    let connections = all_sessions.len();
    format!("{connections} connections watching {paths} paths\nTotal watches:{watches}\n")
}

pub async fn watches_by_session(monitor: &Monitor) -> String {
    let mut by_session = BTreeMap::<SessionId, String>::new();
    let mut bytes = 0;
    let list = |path: &str, mut sessions: Vec<SessionId>| {
        let path = printable(path);
        sessions.dedup();
        sessions.into_iter().all(|session| {
            put_item(by_session.entry(session).or_default(), &path);
            bytes += path.len() + "\t\n".len();
            bytes < MAX_WATCHES_BYTES
        })
    };
    monitor.for_each_watched_path(list).await;

    let mut pacer = monitor.pacer();
    let mut text = String::new();
    for (session, paths) in by_session {
        pacer.spend(work::NODE + paths.len()).await;
        text += &format!("{session}\n");
        text += &paths;
    }
    end_watches(text)
}

pub async fn watches_by_path(monitor: &Monitor) -> String {
    let mut text = String::new();
    let list = |path: &str, mut sessions: Vec<SessionId>| {
        text += &format!("{}\n", printable(path));
        sessions.dedup();
        for session in sessions {
            put_item(&mut text, &session.to_string());
        }
        text.len() < MAX_WATCHES_BYTES
    };
    monitor.for_each_watched_path(list).await;
    end_watches(text)
}

fn end_watches(mut text: String) -> String {
    if text.len() >= MAX_WATCHES_BYTES {
        put_item(&mut text, LEFT_OUT);
    }
    text + "\n"
}

/// Adds a line that is indented below its heading.
fn put_item(text: &mut String, item: &str) {
    text.extend(["\t", item, "\n"]);
}

/// A watch's path was never validated, and this text may reach a terminal.
fn printable(path: &str) -> String {
    path.replace(char::is_control, "\u{fffd}")
}

/// ZooKeeper's short name for an operation. A connection that has sent none shows its handshake.
fn abbreviation(opcode: OpCode) -> &'static str {
    match opcode {
        OpCode(0) => "SESS",
        OpCode::CREATE | OpCode::CREATE2 | OpCode::CREATE_CONTAINER | OpCode::CREATE_TTL => "CREA",
        OpCode::DELETE => "DELE",
        OpCode::EXISTS => "EXIS",
        OpCode::GET_DATA => "GETD",
        OpCode::SET_DATA => "SETD",
        OpCode::GET_ACL => "GETA",
        OpCode::SET_ACL => "SETA",
        OpCode::GET_CHILDREN | OpCode::GET_CHILDREN2 => "GETC",
        OpCode::SYNC => "SYNC",
        OpCode::PING => "PING",
        OpCode::MULTI => "MULT",
        OpCode::SET_WATCHES | OpCode::SET_WATCHES2 => "SETW",
        _ => "NA",
    }
}
