//! What faults take from the cluster, and whether they leave it a connected majority.
//!
//! An impact errs on the side of the fault, so that service is never expected of a cluster that
//! cannot give it.

use std::time::Duration;

use super::fault::Fault;
use crate::cluster::{AdminRequest, Affliction};
use crate::fabric::{Direction, Endpoint};

/// An empty impact is that of a fault that may still cost an election.
#[derive(Default)]
pub struct Impact {
    /// The members that cannot be counted on.
    pub down: Vec<usize>,
    /// Whether those members may lack their votes for some time after the fault.
    pub costs_votes: bool,
    /// The links that cannot be counted on.
    pub broken: Vec<Direction>,
    /// The members whose fsyncs take `fsync` longer.
    pub slow: Vec<usize>,
    pub fsync: Duration,
    pub round_trip: Duration,
    /// The number of large writes that other writes may have to wait behind.
    pub bulk_writes: u32,
}

impl Impact {
    /// Bulk writes may delay service, but must not cost an election.
    pub fn may_cause_election(&self) -> bool {
        self.bulk_writes == 0
    }

    /// Returns `None` for a fault that must not interrupt service at all.
    pub fn of(fault: &Fault, size: usize) -> Option<Self> {
        let none = Self::default();
        Some(match *fault {
            Fault::Neighbour(_, load) if load.bulk_writes() > 0 => {
                Self { bulk_writes: load.bulk_writes(), ..none }
            }
            Fault::Order(_, AdminRequest::Snapshot)
            | Fault::Afflict(_, Affliction::ClockJump(_) | Affliction::ClockDrift(_))
            | Fault::PauseClients(_)
            | Fault::Neighbour(..) => return None,
            Fault::Cut { ref links, .. } if !links.iter().any(is_between_members) => return None,

            // The operator tells the monitor the impact of each step.
            Fault::Order(..) | Fault::Operate(_) => none,
            Fault::Kill(ref members) => Self { down: members.clone(), ..none },
            Fault::Pause(member) | Fault::Afflict(member, _) => Self { down: vec![member], ..none },
            Fault::Wipe(member) | Fault::Tamper(member, _) | Fault::Remove { member, .. } => {
                Self { down: vec![member], costs_votes: true, ..none }
            }
            Fault::Upgrade(member) => Self { down: vec![member], ..none },
            Fault::Downgrade { member, is_wiped } => {
                Self { down: vec![member], costs_votes: is_wiped, ..none }
            }
            Fault::Cut { ref links, .. }
            | Fault::Refuse(ref links)
            | Fault::Congest { ref links, .. } => Self { broken: links.clone(), ..none },
            // A delayed link carries little, and a leader behind one still keeps its quorum.
            Fault::Delay(..) => Self { down: (0..size).collect(), ..none },
            Fault::SlowDisks { ref members, fsync } => {
                Self { slow: members.clone(), fsync, ..none }
            }
            Fault::FarLinks { round_trip, .. } => Self { round_trip, ..none },
        })
    }
}

fn is_between_members(direction: &Direction) -> bool {
    matches!(direction, (Endpoint::Member(_), Endpoint::Member(_)))
}

/// Whether some majority has no member that is down, and no broken link within it.
pub fn has_connected_majority(size: usize, down: &[usize], broken: &[Direction]) -> bool {
    // Each group of members is a set of bits.
    (0..1u32 << size).any(|group| {
        let has = |end| matches!(end, Endpoint::Member(member) if group & (1 << member) != 0);
        group.count_ones() as usize > size / 2
            && !down.iter().any(|&member| has(Endpoint::Member(member)))
            && !broken.iter().any(|&(from, to)| has(from) && has(to))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_majority_must_be_both_up_and_connected() {
        let one_way = [(Endpoint::Member(0), Endpoint::Member(1))];
        assert!(has_connected_majority(3, &[], &one_way));
        assert!(has_connected_majority(3, &[0], &one_way));
        assert!(!has_connected_majority(3, &[2], &one_way));
        assert!(has_connected_majority(5, &[2], &one_way));
        assert!(!has_connected_majority(4, &[0, 1], &[]));
    }
}
