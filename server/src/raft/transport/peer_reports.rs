//! What the servers, this one included, have said of themselves in handshakes.

use std::collections::BTreeMap;
use std::time::Duration;

use paddock_platform::planted_bug;
use paddock_proto::ClusterId;
use parking_lot::Mutex;

use super::message::SelfReport;
use crate::ServerId;
use crate::state::ClusterVersion;

pub struct PeerReports {
    /// The highest cluster version that each server could follow when it was last in touch.
    max_versions: Mutex<BTreeMap<ServerId, ClusterVersion>>,
    longest_lease: Mutex<Option<Duration>>,
    initialised_cluster: Mutex<Option<ClusterId>>,
}

impl PeerReports {
    pub fn new(own_id: ServerId, own_max_version: ClusterVersion) -> Self {
        let max_versions = Mutex::new([(own_id, own_max_version)].into());
        Self {
            max_versions,
            longest_lease: Mutex::default(),
            initialised_cluster: Mutex::default(),
        }
    }

    pub(super) fn record(&self, server: ServerId, report: &SelfReport) {
        let version = report.max_cluster_version;
        planted_bug!(DowngradeIgnored =>
            let version = self.common_version([server]).unwrap_or(version).max(version));
        self.max_versions.lock().insert(server, version);
        if let Some(cluster) = report.initialised_cluster {
            self.note_initialised(cluster);
        }
        if let Some(lease) = report.longest_lease {
            self.note_possible_lease(lease);
        }
    }

    /// The highest cluster version that all these servers can follow, if every one of them has
    /// said.
    pub fn common_version(
        &self,
        servers: impl IntoIterator<Item = ServerId>,
    ) -> Option<ClusterVersion> {
        let max_versions = self.max_versions.lock();
        let reported = servers.into_iter().map(|server| max_versions.get(&server).copied());
        reported.collect::<Option<Vec<_>>>()?.into_iter().min()
    }

    /// The longest lease that any of the servers may have granted, if any is known to have served
    /// clients.
    pub fn longest_lease(&self) -> Option<Duration> {
        *self.longest_lease.lock()
    }

    pub fn note_possible_lease(&self, lease: Duration) {
        let mut longest = self.longest_lease.lock();
        *longest = longest.max(Some(lease));
    }

    /// The cluster that a server last said has been initialised. It may be an earlier cluster.
    pub fn initialised_cluster(&self) -> Option<ClusterId> {
        *self.initialised_cluster.lock()
    }

    pub fn note_initialised(&self, cluster: ClusterId) {
        *self.initialised_cluster.lock() = Some(cluster);
    }
}
