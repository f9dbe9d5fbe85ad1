//! One concrete fault, as plain data: what happens, and to which members, links or clients.

use std::time::Duration;

use super::neighbour::Load;
use super::operator::Step;
use crate::cluster::{AdminRequest, Affliction, Tampering};
use crate::fabric::Direction;

/// Histories show a fault by its `Debug` form, so the names in here appear in them.
#[derive(Debug)]
pub enum Fault {
    /// These members are killed, and later started again.
    Kill(Vec<usize>),
    /// The member is killed, and later started with an empty disk.
    Wipe(usize),
    /// An operator takes each of these steps as soon as the members say that they are ready.
    Operate(Vec<Step>),
    Upgrade(usize),
    /// The member is restarted with the old build, and with its old disk or an empty one.
    Downgrade {
        member: usize,
        is_wiped: bool,
    },
    Tamper(usize, Tampering),
    /// The member is removed and later added again, with its old disk or an empty one.
    Remove {
        member: usize,
        is_wiped: bool,
    },
    Pause(usize),
    /// The member is given an admin request.
    Order(usize, AdminRequest),
    Afflict(usize, Affliction),
    /// A partition: these links go silent. If `resets` is set, their connections are closed when
    /// the partition heals, so what they held back is lost.
    Cut {
        links: Vec<Direction>,
        resets: bool,
    },
    /// Connections that are dialled in these directions are closed, old and new.
    Refuse(Vec<Direction>),
    Delay(Vec<Direction>, Duration),
    /// These links are slow, and each connection on them also stalls now and then for about
    /// `stall`, as it would when TCP has to retransmit.
    Congest {
        links: Vec<Direction>,
        delay: Duration,
        stall: Duration,
    },
    /// The processes with these ids are frozen.
    PauseClients(Vec<u64>),
    /// Each fsync of these members takes this much longer, even across restarts.
    SlowDisks {
        members: Vec<usize>,
        fsync: Duration,
    },
    /// Bytes take half of the round trip to cross these links, which carry as much as ever.
    FarLinks {
        links: Vec<Direction>,
        round_trip: Duration,
    },
    /// A heavy neighbour puts this load on the member.
    Neighbour(usize, Load),
}

impl Fault {
    /// The fault's value in the history. Endpoints are shortened, as in `m(0)` and `c(7)`.
    pub fn describe(&self) -> String {
        format!("{self:?}").replace("Member", "m").replace("Client(", "c(")
    }
}
