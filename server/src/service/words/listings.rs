//! The words that list connections, sessions and watches.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use paddock_proto::{OpCode, SessionId};

use super::Member;
use crate::service::pipeline::Connection;
use crate::service::traffic::Usage;
use crate::state::Branches;

/// The paths of ephemeral nodes can be far larger than the tree. `dump` leaves out those past this.
const MAX_DUMP_BYTES: usize = 64 << 20;

impl Member<'_> {
    pub fn connections(&self, in_full: bool) -> String {
        let connections = self.service.all_connections();
        connections.iter().filter_map(|c| self.connection(c, in_full)).collect::<String>() + "\n"
    }

    pub fn sessions(&self) -> String {
        let state = self.service.replicated.state.read();
        let (tree, sessions) = (state.tree(), BTreeMap::from_iter(state.sessions()));
        let timeouts =
            sessions.iter().map(|(id, s)| format!("{id}\t{}ms\n", s.timeout().as_millis()));
        let timeouts: String = timeouts.collect();
        let mut owned = Groups::new();
        let mut path_bytes = 0;
        for id in sessions.keys() {
            Branches::to(tree.ephemerals(*id), tree).for_each_leaf(tree, |leaf| {
                path_bytes += leaf.path.len();
                let path = if path_bytes <= MAX_DUMP_BYTES { leaf.path } else { "(left out)" };
                owned.entry(format!("{id}:")).or_default().insert(path.into());
            });
        }
        let count = sessions.len();
        drop(state);
        format!(
            "SessionTracker dump:\nGlobal Sessions({count}):\n{timeouts}\
             ephemeral nodes dump:\nSessions with Ephemerals ({}):\n{}Connections dump:\n{}",
            owned.len(),
            indented(&owned),
            self.connections(false)
        )
    }

    pub fn watch_counts(&self) -> String {
        let watches = self.all_watches();
        let sessions = BTreeSet::from_iter(watches.iter().map(|(session, _)| session)).len();
        let paths = BTreeSet::from_iter(watches.iter().map(|(_, path)| path)).len();
        format!("{sessions} connections watching {paths} paths\nTotal watches:{}\n", watches.len())
    }

    /// `arrange` is given a session and a path, and puts the heading first.
    pub fn watches(&self, arrange: fn(String, String) -> (String, String)) -> String {
        // A watch's path was never validated, and this text may reach a terminal.
        let inert = |path: &str| path.replace(char::is_control, "\u{fffd}");
        let watches = self.all_watches().into_iter();
        indented(&group(watches.map(|(id, path)| arrange(id.to_string(), inert(&path))))) + "\n"
    }

    /// A copy, so that writes do not wait for the text.
    fn all_watches(&self) -> Vec<(SessionId, Arc<str>)> {
        self.service.watches.lock().all().map(|(by, path)| (by.session, path.clone())).collect()
    }

    fn connection(&self, connection: &Connection, in_full: bool) -> Option<String> {
        let pipeline = connection.pipeline.lock();
        let (Usage { peer, since_unix_ms, last_opcode, traffic }, queued) =
            (pipeline.usage.clone(), pipeline.unanswered() as u64);
        drop(pipeline);
        let peer = peer.map(|peer| SocketAddr::new(peer.ip().to_canonical(), peer.port()))?;
        let (received, sent) = (traffic.replies + queued, traffic.packets_sent());
        let mut line = format!(" /{peer}[1](queued={queued},recved={received},sent={sent}");
        if in_full {
            let (clock, last) = (&self.service.platform.clock, traffic.last);
            let age = clock.now().since(last.sent).as_millis() as i64;
            let (least, mean, most) = traffic.latency_ms();
            line += &format!(
                ",sid={},lop={},est={since_unix_ms},to={},lcxid={:#x},lzxid={},lresp={},llat={},\
                 minlat={least},avglat={mean:.0},maxlat={most}",
                connection.caller.session,
                abbreviation(last_opcode),
                connection.timeout.as_millis(),
                i64::from(last.xid.0),
                last.zxid,
                (clock.unix_millis() - age).max(since_unix_ms),
                last.latency.as_millis(),
            );
        }
        Some(line + ")\n")
    }
}

type Groups = BTreeMap<String, BTreeSet<String>>;

fn group(items: impl Iterator<Item = (String, String)>) -> Groups {
    let mut groups = Groups::new();
    items.for_each(|(heading, item)| _ = groups.entry(heading).or_default().insert(item));
    groups
}

fn indented(groups: &Groups) -> String {
    let lines = groups.iter().flat_map(|(heading, items)| {
        std::iter::once(format!("{heading}\n"))
            .chain(items.iter().map(|item| format!("\t{item}\n")))
    });
    lines.collect()
}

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
