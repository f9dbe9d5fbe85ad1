//! The words that list connections, sessions and watches: `cons`, `dump`, `wchs`, `wchc` and
//! `wchp`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use paddock_platform::Clock;
use paddock_proto::{OpCode, SessionId};

use crate::service::{ConnectionReport, LatencyMs, Monitor};
use crate::state::{Branches, State};

/// The paths of ephemeral znodes can be far larger than the tree. `dump` leaves out those past
/// this.
const MAX_DUMP_BYTES: usize = 64 << 20;

/// One line for each connection, as in `stat` and `dump`.
pub fn connections(monitor: &Monitor) -> String {
    connection_lines(monitor, |_| String::new())
}

/// One line for each connection, as in `cons`.
pub fn connections_in_full(monitor: &Monitor, clock: &dyn Clock) -> String {
    connection_lines(monitor, |connection| details(connection, clock))
}

fn connection_lines(monitor: &Monitor, details: impl Fn(&ConnectionReport) -> String) -> String {
    let mut text = String::new();
    for connection in monitor.connections() {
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

/// What `dump` shows of the state. It is a copy, so that writes do not wait while the text is made.
pub struct Sessions {
    timeouts: BTreeMap<SessionId, Duration>,
    ephemerals: Groups,
}

impl Sessions {
    pub fn of(state: &State) -> Self {
        let tree = state.tree();
        let timeouts: BTreeMap<_, _> =
            state.sessions().map(|(id, session)| (id, session.timeout())).collect();
        let mut ephemerals = Groups::default();
        let mut path_bytes = 0;
        for id in timeouts.keys() {
            Branches::to(tree.ephemerals(*id), tree).for_each_leaf(tree, |leaf| {
                path_bytes += leaf.path.len();
                let path = if path_bytes <= MAX_DUMP_BYTES { leaf.path } else { "(left out)" };
                ephemerals.add(format!("{id}:"), path.into());
            });
        }
        Self { timeouts, ephemerals }
    }

    pub fn dump(&self, monitor: &Monitor) -> String {
        let Self { timeouts, ephemerals } = self;
        let lines =
            timeouts.iter().map(|(id, timeout)| format!("{id}\t{}ms\n", timeout.as_millis()));
        format!(
            "SessionTracker dump:\nGlobal Sessions({session_count}):\n{lines}\
             ephemeral nodes dump:\nSessions with Ephemerals ({owner_count}):\n{ephemerals}\
             Connections dump:\n{connections}",
            session_count = timeouts.len(),
            lines = lines.collect::<String>(),
            owner_count = ephemerals.0.len(),
            connections = connections(monitor),
        )
    }
}

pub fn watch_counts(monitor: &Monitor) -> String {
    let watches = monitor.watches();
    let sessions = BTreeSet::from_iter(watches.iter().map(|watch| watch.session)).len();
    let paths = BTreeSet::from_iter(watches.iter().map(|watch| &watch.path)).len();
    format!("{sessions} connections watching {paths} paths\nTotal watches:{}\n", watches.len())
}

pub fn watches_by_session(monitor: &Monitor) -> String {
    let mut groups = Groups::default();
    for watch in monitor.watches() {
        groups.add(watch.session.to_string(), printable(&watch.path));
    }
    format!("{groups}\n")
}

pub fn watches_by_path(monitor: &Monitor) -> String {
    let mut groups = Groups::default();
    for watch in monitor.watches() {
        groups.add(printable(&watch.path), watch.session.to_string());
    }
    format!("{groups}\n")
}

/// A watch's path was never validated, and this text may reach a terminal.
fn printable(path: &str) -> String {
    path.replace(char::is_control, "\u{fffd}")
}

/// Sorted headings, each with its sorted items indented below it.
#[derive(Default)]
struct Groups(BTreeMap<String, BTreeSet<String>>);

impl Groups {
    fn add(&mut self, heading: String, item: String) {
        self.0.entry(heading).or_default().insert(item);
    }
}

impl fmt::Display for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (heading, items) in &self.0 {
            writeln!(f, "{heading}")?;
            for item in items {
                writeln!(f, "\t{item}")?;
            }
        }
        Ok(())
    }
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
