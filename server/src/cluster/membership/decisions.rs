//! Which membership change to make, as pure functions of the leader's view.
//!
//! Raft keeps any change safe. These rules keep the cluster *available* too: no member gets a vote
//! before it has caught up, and none is removed if the rest could not form a quorum. Errors are for
//! operators.

use crate::ServerId;
use crate::raft::{MemberInfo, Membership, MembershipChange};
use crate::storage::MemberId;

/// Ends a joint consensus that an earlier leader began, or else gives a learner that has caught up
/// its vote.
pub fn next_change_of_voters(membership: &Membership) -> Option<MembershipChange> {
    if let Some(target) = membership.joint_target() {
        return Some(MembershipChange::SetVoters(target.clone()));
    }
    let mut voters = membership.voters();
    let (&learner, _) = membership.members.iter().find(|(member, info)| {
        !info.is_observer && !voters.contains(member) && membership.has_caught_up(**member)
    })?;
    voters.retain(|voter| voter.server != learner.server);
    voters.insert(learner);
    Some(MembershipChange::SetVoters(voters))
}

/// Adds a member that the leader has found at the address of a known server. If it replaces an old
/// self, it takes over that one's info, and otherwise it gets the `configured` info.
pub fn add_found(
    membership: &Membership,
    member: MemberId,
    has_log: bool,
    configured: MemberInfo,
) -> Result<MembershipChange, String> {
    assert!(!membership.contains(member));
    let info = match membership.members_of(member.server).first() {
        // Its having a log is no obstacle here, since a leader that then fell may have added it
        // once.
        Some(old_self) => membership.members[old_self].clone(),
        // It has been a member and has no old self, so it is taken for one that an operator
        // removed.
        None if has_log => {
            return Err("is listed but is no member; stop it and take it off the list, or use \
                        `paddock member add`"
                .into());
        }
        None => configured,
    };
    Ok(add_learner(membership, member, info))
}

/// An operator's order to add a member. For a voter, that only changes its address.
pub fn add(
    membership: &Membership,
    member: MemberId,
    mut info: MemberInfo,
) -> Result<MembershipChange, String> {
    let voters = membership.voters();
    if voters.contains(&member) {
        if info.is_observer {
            let server = member.server;
            return Err(format!(
                "server {server} votes; remove it before adding it as an observer"
            ));
        }
        return Ok(MembershipChange::UpdateInfo { member, info });
    }
    // As an observer it would never take over from its old self, whose vote would be missing for
    // ever.
    if voters.iter().any(|voter| voter.server == member.server) {
        info.is_observer = false;
    }
    Ok(add_learner(membership, member, info))
}

/// An operator's order to give an observer a vote.
pub fn promote(membership: &Membership, server: ServerId) -> Result<MembershipChange, String> {
    let mut members = membership.members.iter();
    let Some((&member, info)) = members.find(|(id, info)| id.server == server && info.is_observer)
    else {
        return Err(format!("server {server} is not an observer"));
    };
    if !membership.has_caught_up(member) {
        return Err(format!(
            "server {server} is out of touch or behind, so the quorum could not rely on it"
        ));
    }
    Ok(MembershipChange::Promote {
        member,
        info: MemberInfo { is_observer: false, ..info.clone() },
    })
}

/// An operator's order to remove a server.
pub fn remove(membership: &Membership, server: ServerId) -> Result<MembershipChange, String> {
    let members = membership.members_of(server);
    if members.is_empty() {
        return Err(format!("server {server} is not a member"));
    }
    let remaining_voters = &membership.voters() - &members;
    let in_touch = remaining_voters.iter().filter(|voter| membership.is_in_touch(**voter)).count();
    if 2 * in_touch <= remaining_voters.len() {
        return Err(format!(
            "without server {server} there would be no quorum: {in_touch} of the {} other voters are \
             in touch",
            remaining_voters.len()
        ));
    }
    Ok(MembershipChange::Remove { members, remaining_voters })
}

/// Any earlier learner of the same server goes, so a server that keeps losing its disk leaves no
/// trail.
fn add_learner(membership: &Membership, member: MemberId, info: MemberInfo) -> MembershipChange {
    let mut replaces = &membership.members_of(member.server) - &membership.voters();
    replaces.remove(&member);
    MembershipChange::AddLearner { member, info, replaces }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const LOG_LENGTH: u64 = 1000;
    const VOTER: MemberInfo = MemberInfo { is_observer: false, address: None };
    const OBSERVER: MemberInfo = MemberInfo { is_observer: true, address: None };

    fn member(server: ServerId) -> MemberId {
        MemberId { server, disk: 0 }
    }

    fn with_new_disk(member: MemberId) -> MemberId {
        MemberId { disk: member.disk + 1, ..member }
    }

    /// The view of server 1, which leads servers 1 to 3. All of them have caught up.
    fn three_voters() -> Membership {
        let mut membership = Membership { own_id: member(1), ..Membership::default() };
        membership.replication.log_length = LOG_LENGTH;
        for server in 1..=3 {
            join(&mut membership, member(server), VOTER, LOG_LENGTH);
        }
        membership.voter_sets = vec![membership.ids().collect()];
        membership
    }

    fn join(membership: &mut Membership, member: MemberId, info: MemberInfo, log_length: u64) {
        membership.members.insert(member, info);
        membership.replication.in_touch.insert(member);
        membership.replication.matched_lengths.insert(member, log_length);
    }

    fn set_voters<const N: usize>(voters: [MemberId; N]) -> Option<MembershipChange> {
        Some(MembershipChange::SetVoters(voters.into()))
    }

    #[test]
    fn a_learner_gets_its_vote_only_when_it_is_in_touch_and_has_caught_up() {
        let mut membership = three_voters();
        join(&mut membership, member(4), VOTER, LOG_LENGTH / 2);
        assert_eq!(next_change_of_voters(&membership), None);

        join(&mut membership, member(4), VOTER, LOG_LENGTH - 1);
        assert_eq!(next_change_of_voters(&membership), set_voters([1, 2, 3, 4].map(member)));

        membership.replication.in_touch.remove(&member(4));
        assert_eq!(next_change_of_voters(&membership), None);
    }

    #[test]
    fn a_learner_with_none_of_a_short_log_has_not_caught_up() {
        let mut membership = three_voters();
        membership.replication.log_length = 3;
        join(&mut membership, member(4), VOTER, 0);
        assert_eq!(next_change_of_voters(&membership), None);
    }

    #[test]
    fn an_observer_gets_a_vote_only_by_order_and_only_when_it_has_caught_up() {
        let mut membership = three_voters();
        join(&mut membership, member(4), OBSERVER, 0);
        assert!(promote(&membership, 4).unwrap_err().contains("behind"));

        join(&mut membership, member(4), OBSERVER, LOG_LENGTH);
        assert_eq!(next_change_of_voters(&membership), None);
        let promotion = MembershipChange::Promote { member: member(4), info: VOTER };
        assert_eq!(promote(&membership, 4), Ok(promotion));
        assert!(promote(&membership, 3).unwrap_err().contains("not an observer"));
    }

    #[test]
    fn a_server_with_a_new_disk_is_a_learner_until_it_takes_the_vote_of_its_old_self() {
        let mut membership = three_voters();
        let new = with_new_disk(member(3));
        let addition =
            MembershipChange::AddLearner { member: new, info: VOTER, replaces: BTreeSet::new() };
        assert_eq!(add_found(&membership, new, false, OBSERVER), Ok(addition.clone()));
        assert_eq!(add(&membership, new, OBSERVER), Ok(addition));

        join(&mut membership, new, VOTER, LOG_LENGTH);
        assert_eq!(next_change_of_voters(&membership), set_voters([member(1), member(2), new]));
    }

    #[test]
    fn a_learner_that_loses_its_disk_again_is_replaced_at_once() {
        let mut membership = three_voters();
        let second = with_new_disk(member(3));
        let third = with_new_disk(second);
        join(&mut membership, second, VOTER, 0);
        let addition =
            MembershipChange::AddLearner { member: third, info: VOTER, replaces: [second].into() };
        assert_eq!(add_found(&membership, third, false, VOTER), Ok(addition));
    }

    #[test]
    fn a_new_leader_ends_a_joint_consensus_before_it_does_anything_else() {
        let mut membership = three_voters();
        membership.voter_sets.push([1, 2].map(member).into());
        join(&mut membership, member(4), VOTER, LOG_LENGTH);
        assert_eq!(next_change_of_voters(&membership), set_voters([1, 2].map(member)));
    }

    #[test]
    fn a_removed_server_that_is_still_configured_comes_back_only_by_order() {
        let membership = three_voters();
        assert!(add_found(&membership, member(4), true, VOTER).unwrap_err().contains("no member"));
        assert!(add(&membership, member(4), VOTER).is_ok());
    }

    #[test]
    fn a_voter_cannot_be_added_as_an_observer() {
        assert!(add(&three_voters(), member(2), OBSERVER).unwrap_err().contains("remove it"));
    }

    #[test]
    fn a_removal_that_would_lose_the_quorum_is_refused() {
        let mut membership = three_voters();
        membership.replication.in_touch.remove(&member(3));
        assert!(remove(&membership, 2).unwrap_err().contains("no quorum"));

        let removal = MembershipChange::Remove {
            members: [member(3)].into(),
            remaining_voters: [1, 2].map(member).into(),
        };
        assert_eq!(remove(&membership, 3), Ok(removal));
    }

    #[test]
    fn the_successor_is_the_most_up_to_date_other_voter_in_touch() {
        let mut membership = three_voters();
        join(&mut membership, member(2), VOTER, LOG_LENGTH - 1);
        join(&mut membership, member(4), OBSERVER, LOG_LENGTH);
        assert_eq!(membership.best_successor(None), Some(member(3)));
        assert_eq!(membership.best_successor(Some(2)), Some(member(2)));
        assert_eq!(membership.best_successor(Some(4)), None);

        membership.replication.in_touch.remove(&member(3));
        assert_eq!(membership.best_successor(None), Some(member(2)));
    }
}
