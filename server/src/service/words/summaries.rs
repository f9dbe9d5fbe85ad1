//! The words that sum a member up.

use std::env::consts::{ARCH, OS};

use super::{Member, VERSION};
use crate::Role;
use crate::state::CONFIG_NODE;

pub fn environment() -> String {
    let host = paddock_platform::host_name();
    format!(
        "Environment:\nzookeeper.version={VERSION}\nhost.name={host}\nos.name={OS}\nos.arch={ARCH}\n"
    )
}

impl Member<'_> {
    pub fn summary(&self, clients: &str) -> String {
        let ((connections, outstanding), traffic) =
            (self.load(), self.service.traffic.lock().clone());
        let (least, mean, most) = traffic.latency_ms();
        let state = self.service.replicated.state.read();
        format!(
            "Zookeeper version: {VERSION}\n\
             {clients}\
             Latency min/avg/max: {least}/{mean:.2}/{most}\n\
             Received: {}\n\
             Sent: {}\n\
             Connections: {connections}\n\
             Outstanding: {outstanding}\n\
             Zxid: {}\n\
             Mode: {}\n\
             Node count: {}\n",
            traffic.replies + outstanding,
            traffic.packets_sent(),
            state.zxid(),
            self.role,
            // ZooKeeper counts the root twice.
            state.tree().node_count() + 1,
        )
    }

    pub fn figures(&self) -> String {
        let Self { service, replica, role } = self;
        let ((connections, outstanding), traffic) = (self.load(), service.traffic.lock().clone());
        let (least, mean, most) = traffic.latency_ms();
        let (open_files, file_limit) = paddock_platform::file_descriptors();
        let (watches, roster) = (service.watch_count(), replica.roster());
        let state = service.replicated.state.read();
        let mut figures = vec![
            ("version", VERSION.into()),
            ("server_state", role.to_string()),
            ("avg_latency", format!("{mean:.2}")),
            ("max_latency", most.to_string()),
            ("min_latency", least.to_string()),
            ("packets_received", (traffic.replies + outstanding).to_string()),
            ("packets_sent", traffic.packets_sent().to_string()),
            ("num_alive_connections", connections.to_string()),
            ("outstanding_requests", outstanding.to_string()),
            ("znode_count", (state.tree().node_count() + 1).to_string()),
            ("watch_count", watches.to_string()),
            ("ephemerals_count", state.tree().ephemeral_count().to_string()),
            ("approximate_data_size", state.tree().approximate_bytes().to_string()),
            ("open_file_descriptor_count", open_files.to_string()),
            ("max_file_descriptor_count", file_limit.to_string()),
            ("uptime", service.platform.clock.now().since(service.started).as_millis().to_string()),
            ("global_sessions", state.sessions().count().to_string()),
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
        text += "secureClientPort=-1\n";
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

    /// The connections, and their unanswered requests.
    fn load(&self) -> (usize, u64) {
        let connections = self.service.all_connections();
        (connections.len(), connections.iter().map(|c| c.pipeline.lock().unanswered() as u64).sum())
    }
}
