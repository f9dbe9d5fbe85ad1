//! The leader's loop that adds learners and gives them their votes, with no operator.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::decisions;
use super::servers::known_servers;
use crate::ServerId;
use crate::raft::{MemberInfo, Membership, MembershipChange, Peers, RaftNode, Replicated};
use crate::storage::DataDir;

const CHECK_EVERY: Duration = Duration::from_millis(200);

pub struct Reconciler {
    pub node: Arc<RaftNode>,
    pub replicated: Arc<Replicated>,
    pub peers: Arc<Peers>,
    pub dir: Arc<DataDir>,
    pub configured_servers: BTreeSet<ServerId>,
    pub configured_observers: BTreeSet<ServerId>,
}

impl Reconciler {
    pub async fn run(self) -> io::Result<Infallible> {
        let mut warnings = Warnings::default();
        loop {
            // Followers need the addresses too, for the next election.
            self.peers.addresses.learn_membership(&self.node.membership().members);
            tokio::time::sleep(CHECK_EVERY).await;
            if self.node.leadership_with_quorum().is_none() {
                continue;
            }
            let membership = self.node.membership();
            let change = match decisions::next_change_of_voters(&membership) {
                Some(change) => Some(change),
                None => self.find_learner(&membership, &mut warnings).await,
            };
            if let Some(change) = change
                && let Err(error) = self.node.change_membership(&membership, change).await
            {
                tracing::debug!("a membership change must wait: {error}");
            }
        }
    }

    /// Asks who is at the address of each server that is out of touch. It may be a new member.
    async fn find_learner(
        &self,
        membership: &Membership,
        warnings: &mut Warnings,
    ) -> Option<MembershipChange> {
        let mut absent = known_servers(&self.configured_servers, membership);
        for member in membership.ids().filter(|member| membership.is_in_touch(*member)) {
            absent.remove(&member.server);
        }
        warnings.0.retain(|server, _| absent.contains(server));

        let answers = join_all(absent.iter().map(|server| self.examine(membership, *server))).await;
        for (server, answer) in absent.into_iter().zip(answers) {
            match answer {
                Ok(Some(change)) => return Some(change),
                Ok(None) => {}
                Err(problem) => warnings.warn_once(server, problem),
            }
        }
        None
    }

    /// The change that adds the member at a server's address, unless it is a member already. The
    /// error says what is wrong with the server.
    async fn examine(
        &self,
        membership: &Membership,
        server: ServerId,
    ) -> Result<Option<MembershipChange>, String> {
        let found = self.peers.ask_introduction(server).await;
        let found = found.map_err(|error| format!("is out of touch ({error})"))?;
        if membership.contains(found.member) {
            return Ok(None);
        }
        found.check_can_join(self.dir.cluster(), self.replicated.state.read().version())?;
        let configured = MemberInfo {
            is_observer: self.configured_observers.contains(&server),
            address: self.peers.addresses.address_of(server),
        };
        decisions::add_found(membership, found.member, found.has_log, configured).map(Some)
    }
}

/// The last warning about each server that is out of touch, so that the log does not repeat it.
#[derive(Default)]
struct Warnings(BTreeMap<ServerId, String>);

impl Warnings {
    fn warn_once(&mut self, server: ServerId, problem: String) {
        if self.0.get(&server) != Some(&problem) {
            tracing::warn!("server {server} {problem}");
            self.0.insert(server, problem);
        }
    }
}
