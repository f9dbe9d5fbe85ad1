//! Who is in the cluster, and the leader's steps that keep that true.
//!
//! Every newcomer takes the same way in, whether it is an observer, a new server, or one that lost
//! its disk. It is admitted without a vote and catches up. Then, unless it is an observer, it gets
//! its vote in the same change that removes its old self. Each step is decided afresh from the
//! membership in the log, so any later leader finishes what this one began.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, Instant, LogIdOptionExt, Precondition, RaftMetrics};

use super::peer::Introduction;
use super::types::{LogId, Seat, Types};
use super::{ELECTION_TIMEOUT_MAX, Replica};
use crate::ServerId;
use crate::storage::MemberId;

const LOOK_EVERY: Duration = Duration::from_millis(200);

/// A change that is not committed by then may still be. The next look shows whether it was.
const CHANGE_WITHIN: Duration = Duration::from_secs(5);

/// Each entry is a batch, and few are in flight, so a member this near adds no delay as a voter.
const CAUGHT_UP_WITHIN_ENTRIES: u64 = 64;

pub type Change = ChangeMembers<MemberId, Seat>;

/// The membership at one moment. Only a leader's says who is in touch and how far behind.
pub struct Roster(RaftMetrics<Types>);

impl Roster {
    /// The entry that made this membership.
    pub fn version(&self) -> Option<LogId> {
        *self.0.membership_config.log_id()
    }

    pub fn term(&self) -> u64 {
        self.0.current_term
    }

    pub fn leader(&self) -> Option<MemberId> {
        self.0.vote.committed.then_some(self.0.vote.leader_id.node_id)
    }

    /// Whether a change is not yet applied, or is half made.
    pub fn is_changing(&self) -> bool {
        self.version() > self.0.last_applied
            || self.0.membership_config.get_joint_config().len() > 1
    }

    /// Whether this member has yet to apply much of what the leader last said is committed.
    pub fn is_behind_leader(&self) -> bool {
        self.0.cluster_committed.next_index()
            >= self.0.last_applied.next_index() + CAUGHT_UP_WITHIN_ENTRIES
    }

    /// Whether this member has the place that it is meant to have, in a committed membership. During
    /// joint consensus a new voter's old self still counts, so it must be in both configurations.
    pub fn is_settled(&self) -> bool {
        let (own, membership) = (self.0.id, self.0.committed_membership_config.membership());
        let votes = membership.get_joint_config().iter().all(|voters| voters.contains(&own));
        membership.get_node(&own).is_some_and(|seat| seat.is_observer || votes)
    }

    /// The most up-to-date other voter that is in touch and wanted.
    pub fn successor(&self, is_wanted: impl Fn(ServerId) -> bool) -> Option<MemberId> {
        let others =
            self.voters().into_iter().filter(|id| *id != self.0.id && is_wanted(id.server));
        others.filter(|voter| self.is_in_touch(*voter)).min_by_key(|voter| self.lag(*voter))
    }

    pub fn seats(&self) -> impl Iterator<Item = (MemberId, &Seat)> {
        self.0.membership_config.nodes().map(|(member, seat)| (*member, seat))
    }

    pub fn voters(&self) -> BTreeSet<MemberId> {
        self.0.membership_config.voter_ids().collect()
    }

    /// The server's members: two while a new one is catching up to replace its old self.
    pub fn members_of(&self, server: ServerId) -> BTreeSet<MemberId> {
        self.seats().map(|(member, _)| member).filter(|member| member.server == server).collect()
    }

    pub fn is_in_touch(&self, member: MemberId) -> bool {
        let heard = self.0.heartbeat.as_ref().and_then(|heard| *heard.get(&member)?);
        member == self.0.id || heard.is_some_and(|at| at.elapsed() < ELECTION_TIMEOUT_MAX)
    }

    /// How many of the leader's entries the member lacks.
    pub fn lag(&self, member: MemberId) -> u64 {
        let matched = self.0.replication.as_ref().and_then(|matched| *matched.get(&member)?);
        self.0.last_log_index.map_or(0, |last| last + 1).saturating_sub(matched.next_index())
    }

    pub fn has_caught_up(&self, member: MemberId) -> bool {
        let whole_log = self.0.last_log_index.map_or(0, |last| last + 1);
        self.is_in_touch(member) && self.lag(member) < CAUGHT_UP_WITHIN_ENTRIES.min(whole_log)
    }

    /// The members as `/zookeeper/config` lists them, which is empty for a single node. It names no
    /// client addresses, because Curator would replace its connect string with them.
    pub fn published(&self, address_of: impl Fn(ServerId) -> Option<String>) -> String {
        let line = |(member, seat): (MemberId, &Seat)| {
            let line = crate::config::server_line(&address_of(member.server)?, seat.is_observer);
            Some((member.server, format!("server.{}={line}\n", member.server)))
        };
        let lines: BTreeMap<_, _> = self.seats().filter_map(line).collect();
        let version = (1 << 32) + self.version().index().unwrap_or(0);
        match lines.len() {
            ..=1 => String::new(),
            _ => format!("{}version={version:x}", lines.into_values().collect::<String>()),
        }
    }

    /// Ends a change of voters that was left half made, or gives a member that has caught up its vote.
    fn next_change_of_voters(&self) -> Option<Change> {
        if let [_, .., wanted] = &self.0.membership_config.get_joint_config()[..] {
            return Some(Change::ReplaceAllVoters(wanted.clone()));
        }
        let mut voters = self.voters();
        let (ready, _) = self.seats().find(|(member, seat)| {
            !seat.is_observer && !voters.contains(member) && self.has_caught_up(*member)
        })?;
        voters.retain(|voter| voter.server != ready.server);
        voters.insert(ready);
        Some(Change::ReplaceAllVoters(voters))
    }

    /// Seats a member without a vote, in the place of any earlier one of its server that has none.
    pub fn admission(&self, member: MemberId, seat: Seat) -> Change {
        let mut earlier = &self.members_of(member.server) - &self.voters();
        earlier.remove(&member);
        Change::Batch(vec![Change::RemoveNodes(earlier), Change::SetNodes([(member, seat)].into())])
    }
}

impl Replica {
    pub fn roster(&self) -> Roster {
        Roster(self.raft.metrics().borrow_watched().clone())
    }

    pub(super) async fn keep_roster(&self) -> io::Result<Infallible> {
        let mut complaints = BTreeMap::new();
        loop {
            self.peers.learn_addresses(self.roster().seats());
            tokio::time::sleep(LOOK_EVERY).await;
            if self.leadership_with_quorum().is_none() {
                continue;
            }
            let roster = self.roster();
            let change = match roster.next_change_of_voters() {
                None => self.next_admission(&roster, &mut complaints).await,
                change => change,
            };
            if let Some(change) = change
                && let Err(error) = self.change_members(&roster, change).await
            {
                tracing::debug!("a change of members must wait: {error}");
            }
        }
    }

    /// Makes a change, unless the membership has moved on from `roster`.
    pub(super) async fn change_members(&self, roster: &Roster, change: Change) -> io::Result<()> {
        let last_membership_log_id = roster.version();
        let unchanged = [Precondition::LastMembershipLogId { last_membership_log_id }];
        let changing = self.raft.change_membership_if(change, false, unchanged);
        tokio::time::timeout(CHANGE_WITHIN, changing).await?.map_err(io::Error::other)?;
        let roster = self.roster();
        let voters = roster.voters();
        let (voters, others): (Vec<_>, Vec<_>) =
            roster.seats().map(|(id, _)| id).partition(|id| voters.contains(id));
        let list = |members: Vec<MemberId>| {
            Vec::from_iter(members.iter().map(MemberId::to_string)).join(" ")
        };
        tracing::info!(
            "the voters are now [{}], and the other members [{}]",
            list(voters),
            list(others)
        );
        Ok(())
    }

    /// Asks who is at the address of each listed or seated server that is out of touch.
    async fn next_admission(
        &self,
        roster: &Roster,
        complaints: &mut BTreeMap<ServerId, String>,
    ) -> Option<Change> {
        let mut absent = self.config.servers();
        absent.extend(roster.seats().map(|(member, _)| member.server));
        absent.retain(|server| {
            !roster.members_of(*server).into_iter().any(|id| roster.is_in_touch(id))
        });
        complaints.retain(|server, _| absent.contains(server));
        let answers = join_all(absent.iter().map(|server| self.peers.introduce(*server))).await;
        absent.into_iter().zip(answers).find_map(|(server, answer)| {
            let answer = answer.map_err(|error| format!("is out of touch ({error})"));
            answer.and_then(|found| self.admit(roster, &found)).unwrap_or_else(|complaint| {
                if complaints.insert(server, complaint.clone()).as_ref() != Some(&complaint) {
                    tracing::warn!("server {server} {complaint}");
                }
                None
            })
        })
    }

    fn admit(&self, roster: &Roster, found: &Introduction) -> Result<Option<Change>, String> {
        let member = found.member;
        if roster.members_of(member.server).contains(&member) {
            return Ok(None);
        }
        found.check_can_join(self.cluster(), self.replicated.state.read().version())?;
        // One with a log may have been admitted by a leader that then fell. Without a seat to return
        // to, it is taken for one that was removed.
        let seat = match roster.seats().find(|(other, _)| other.server == member.server) {
            Some((_, seat)) => seat.clone(),
            None if found.has_log => {
                return Err("is listed but is no member; stop it and take it off the list, or use `paddock member add`".into());
            }
            None => Seat {
                is_observer: self.config.observers.contains(&member.server),
                address: self.peers.address_of(member.server),
            },
        };
        Ok(Some(roster.admission(member, seat)))
    }
}
