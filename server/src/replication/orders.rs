//! An operator's changes to the members and the leader. Any member takes one, and the leader decides.

use std::time::Duration;

use paddock_proto::admin::{Order, Refusal};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::Replica;
use super::peer::Request;
use super::roster::{Change, Roster};
use super::types::{LogId, Seat};
use crate::ServerId;

const QUORUM_WITHIN: Duration = Duration::from_secs(3);
const DECISION_WITHIN: Duration = Duration::from_secs(10);

/// How often an order is put, while leaders or members keep changing under it.
const ATTEMPTS: usize = 50;
const AGAIN_AFTER: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub enum Decision {
    Final(Result<(), Refusal>),
    /// Nothing was changed, and the order should go to whoever leads in a moment.
    NotNow,
}

impl Replica {
    pub async fn catch_up(&self) -> Result<(), Refusal> {
        timeout(QUORUM_WITHIN, self.barrier(Vec::new()))
            .await
            .map(drop)
            .map_err(|_| Refusal::NoQuorum)
    }

    pub async fn manage(&self, order: Order) -> Result<(), Refusal> {
        for _ in 0..ATTEMPTS {
            self.catch_up().await?;
            let (leader, seen) =
                (self.roster().leader().ok_or(Refusal::NoQuorum)?, self.roster().version());
            let decision = if leader == self.id {
                Ok(self.decide(order.clone(), seen).await)
            } else {
                self.peers
                    .call(leader, &Request::Manage(order.clone(), seen), DECISION_WITHIN)
                    .await
            };
            match decision.map_err(|error| Refusal::Unconfirmed(error.to_string()))? {
                Decision::Final(result) => return result,
                Decision::NotNow => sleep(AGAIN_AFTER).await,
            }
        }
        Err(Refusal::Impossible(
            "the members are changing already, or the leader cannot hand over".into(),
        ))
    }

    /// `seen` is the membership when the order was taken, so one that was held up undoes no later one.
    pub(super) async fn decide(&self, order: Order, seen: Option<LogId>) -> Decision {
        let roster = self.roster();
        if self.leadership_with_quorum().is_none()
            || roster.version() != seen
            || roster.is_changing()
        {
            return Decision::NotNow;
        }
        let change = match order {
            Order::Add { server, address, is_observer } => {
                self.addition(&roster, server, Seat { is_observer, address }).await
            }
            Order::Promote(server) => promotion(&roster, server),
            Order::Remove(server) => match removal(&roster, server) {
                Ok(_) if server == self.id.server => {
                    self.hand_over().await;
                    return Decision::NotNow;
                }
                removal => removal,
            },
            Order::TransferLeadership(to) => {
                return Decision::Final(self.transfer(&roster, to).await);
            }
        };
        Decision::Final(match change {
            Ok(change) => self
                .change_members(&roster, change)
                .await
                .map_err(|error| Refusal::Unconfirmed(error.to_string())),
            Err(why) => Err(Refusal::Impossible(why)),
        })
    }

    async fn addition(
        &self,
        roster: &Roster,
        server: ServerId,
        seat: Seat,
    ) -> Result<Change, String> {
        if self.config.peer_address().is_none() {
            return Err(
                "a single node has no port for other members; list them all in its configuration"
                    .into(),
            );
        }
        let introduction = match &seat.address {
            Some(address) => self.peers.introduce_at(address, server).await,
            None if self.peers.address_of(server).is_some() => self.peers.introduce(server).await,
            None => {
                return Err(format!(
                    "server {server} is not in the leader's configuration; give its address"
                ));
            }
        };
        let introduction = introduction.map_err(|error| {
            format!("the leader cannot reach server {server} ({error}); start it first")
        })?;
        let (member, address) =
            (introduction.member, seat.address.or(self.peers.address_of(server)));
        let seat = Seat { address, ..seat };
        introduction
            .check_can_join(self.cluster(), self.replicated.state.read().version())
            .map_err(|obstacle| format!("server {server} {obstacle}"))?;
        if !roster.voters().contains(&member) {
            let replaces_voter = roster.voters().iter().any(|voter| voter.server == server);
            return Ok(roster.admission(
                member,
                Seat { is_observer: seat.is_observer && !replaces_voter, ..seat },
            ));
        }
        if seat.is_observer {
            return Err(format!(
                "server {server} votes; remove it before adding it as an observer"
            ));
        }
        Ok(Change::SetNodes([(member, seat)].into()))
    }

    async fn transfer(&self, roster: &Roster, to: Option<ServerId>) -> Result<(), Refusal> {
        if to == Some(self.id.server) {
            return Ok(());
        }
        let is_wanted = |server| to.is_none_or(|to| to == server);
        let Some(successor) = roster.successor(is_wanted) else {
            let who = to.map_or("no other server is".into(), |to| format!("server {to} is not"));
            return Err(Refusal::Impossible(format!("{who} a voter that is in touch")));
        };
        match self.hand_over_to(successor).await {
            true => Ok(()),
            false => {
                Err(Refusal::Unconfirmed(format!("server {} has not taken over", successor.server)))
            }
        }
    }
}

fn promotion(roster: &Roster, server: ServerId) -> Result<Change, String> {
    let observer =
        roster.seats().find(|(member, seat)| member.server == server && seat.is_observer);
    let (member, seat) = observer.ok_or_else(|| format!("server {server} is not an observer"))?;
    if !roster.has_caught_up(member) {
        return Err(format!(
            "server {server} is out of touch or behind, so the quorum could not rely on it"
        ));
    }
    let seat = Seat { is_observer: false, ..seat.clone() };
    Ok(Change::Batch(vec![
        Change::SetNodes([(member, seat)].into()),
        Change::AddVoterIds([member].into()),
    ]))
}

fn removal(roster: &Roster, server: ServerId) -> Result<Change, String> {
    let leaving = roster.members_of(server);
    if leaving.is_empty() {
        return Err(format!("server {server} is not a member"));
    }
    let staying = &roster.voters() - &leaving;
    let in_touch = staying.iter().filter(|voter| roster.is_in_touch(**voter)).count();
    if 2 * in_touch <= staying.len() {
        return Err(format!(
            "without server {server} there would be no quorum: {in_touch} of the {} other voters are in touch",
            staying.len()
        ));
    }
    Ok(Change::Batch(vec![Change::ReplaceAllVoters(staying), Change::RemoveNodes(leaving)]))
}
