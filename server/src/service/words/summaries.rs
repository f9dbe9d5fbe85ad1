//! The words that sum a member up.

use std::env::consts::{ARCH, OS};

use super::{Member, VERSION};
use crate::state::CONFIG_NODE;
use crate::{Role, Status};

pub fn environment() -> String {
    let host = paddock_platform::host_name();
    format!(
        "Environment:\nzookeeper.version={VERSION}\nhost.name={host}\nos.name={OS}\nos.arch={ARCH}\n"
    )
}

impl Member<'_> {
    pub fn summary(&self, clients: &str) -> String {
        let Status { connections, outstanding, replies, events, zxid, nodes, .. } = self.status;
        let (least, mean, most) = self.service.traffic.lock().latency_ms();
        format!(
            "Zookeeper version: {VERSION}\n\
             {clients}\
             Latency min/avg/max: {least}/{mean:.2}/{most}\n\
             Received: {}\n\
             Sent: {}\n\
             Connections: {connections}\n\
             Outstanding: {outstanding}\n\
             Zxid: {zxid}\n\
             Mode: {}\n\
             Node count: {}\n",
            replies + outstanding as u64,
            replies + events,
            self.role,
            // ZooKeeper counts the root twice.
            nodes + 1,
        )
    }

    pub fn figures(&self) -> String {
        let Self { service, replica, role, status } = self;
        let (least, mean, most) = service.traffic.lock().latency_ms();
        let ((open_files, file_limit), roster) =
            (paddock_platform::file_descriptors(), replica.roster());
        let mut figures = vec![
            ("version", VERSION.into()),
            ("server_state", role.to_string()),
            ("avg_latency", format!("{mean:.2}")),
            ("max_latency", most.to_string()),
            ("min_latency", least.to_string()),
            ("packets_received", (status.replies + status.outstanding as u64).to_string()),
            ("packets_sent", (status.replies + status.events).to_string()),
            ("num_alive_connections", status.connections.to_string()),
            ("outstanding_requests", status.outstanding.to_string()),
            ("znode_count", (status.nodes + 1).to_string()),
            ("watch_count", status.watches.to_string()),
            ("ephemerals_count", status.ephemerals.to_string()),
            ("approximate_data_size", status.tree_bytes.to_string()),
            ("open_file_descriptor_count", open_files.to_string()),
            ("max_file_descriptor_count", file_limit.to_string()),
            ("uptime", service.platform.clock.now().since(service.started).as_millis().to_string()),
            ("global_sessions", status.sessions.to_string()),
        ];
        let voters = roster.voters();
        if *role != Role::Standalone {
            let doing = match role {
                Role::Leader => "leading",
                Role::Follower => "following",
                _ => "observing",
            };
            figures.push(("peer_state", format!("{doing} - broadcast")));
            figures.push(("quorum_size", voters.len().to_string()));
        }
        if *role == Role::Leader {
            let others =
                roster.seats().map(|(id, _)| id).filter(|id| id.server != service.config.id);
            let learners: Vec<_> = others.filter(|id| roster.is_in_touch(*id)).collect();
            let synced = |votes| {
                learners
                    .iter()
                    .filter(|id| voters.contains(id) == votes && roster.has_caught_up(**id))
                    .count()
            };
            figures.push(("learners", learners.len().to_string()));
            figures.push(("synced_followers", synced(true).to_string()));
            figures.push(("synced_observers", synced(false).to_string()));
            let syncs =
                service.all_connections().into_iter().map(|c| c.pipeline.lock().unanswered_syncs());
            figures.push(("pending_syncs", syncs.sum::<usize>().to_string()));
        }
        figures.into_iter().map(|(key, value)| format!("zk_{key}\t{value}\n")).collect()
    }

    pub async fn configuration(&self) -> String {
        let settings = self.service.config.settings().into_iter();
        let settings = settings.filter(|(key, _)| !key.starts_with("server."));
        let mut text: String = settings.map(|(key, value)| format!("{key}={value}\n")).collect();
        if let Ok((data, log)) = self.replica.disk_use().await {
            text += &format!("dataDirSize={data}\ndataLogSize={log}\n");
        }
        let state = self.service.replicated.state.read();
        let members = state.tree().find(CONFIG_NODE).and_then(|id| state.tree()[id].data());
        if let Some(members) = members.filter(|members| !members.is_empty()) {
            let peer_type = u8::from(self.role == Role::Observer);
            text += &format!(
                "peerType={peer_type}\nmembership: \n{}",
                String::from_utf8_lossy(members)
            );
        }
        text
    }

    pub async fn directories(&self) -> String {
        match self.replica.disk_use().await {
            Ok((data, log)) => format!("datadir_size: {data}\nlogdir_size: {log}\n"),
            Err(error) => format!("{error}\n"),
        }
    }
}
