//! One concrete fault, as plain data: what happens, and to which members, links or clients.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::neighbour::Load;
use super::operator::{Action, Step};
use crate::cluster::{AdminRequest, Affliction, Tampering, server_id};
use crate::fabric::{Direction, Endpoint};
use crate::prose::{length, list, numbered};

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
    /// The member is removed and later added again, with its old disk or an empty one. It may be an
    /// observer for a while before it gets its vote.
    Remove {
        member: usize,
        is_wiped: bool,
        observes: bool,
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
    /// The fault's value in the history, in plain words. Members go by their server ids.
    pub fn describe(&self) -> String {
        match *self {
            Self::Kill(ref members) => format!("kill {}", servers(members)),
            Self::Wipe(member) => format!("restart {} with an empty disk", server(member)),
            Self::Operate(ref steps) => {
                format!("whenever all are ready, {}", list(steps.iter().map(describe_step)))
            }
            Self::Upgrade(member) => format!("restart {} with the new build", server(member)),
            Self::Downgrade { member, is_wiped } => {
                let disk = if is_wiped { "an empty" } else { "its old" };
                format!("restart {} with the old build and {disk} disk", server(member))
            }
            Self::Tamper(member, Tampering::Revert) => {
                format!("restart {} from an old copy of its disk", server(member))
            }
            Self::Tamper(member, Tampering::FlipBit { after_clean_stop }) => {
                let stop = if after_clean_stop { "stop" } else { "kill" };
                format!("{stop} {}, and flip a bit on its disk", server(member))
            }
            Self::Remove { member, is_wiped, observes } => {
                let disk = if is_wiped { "an empty" } else { "its old" };
                let role = if observes { ", first as an observer" } else { "" };
                format!("remove {}, and add it again with {disk} disk{role}", server(member))
            }
            Self::Pause(member) => format!("freeze {}", server(member)),
            Self::Order(member, request) => describe_order(server(member), request),
            Self::Afflict(member, affliction) => describe_affliction(server(member), affliction),
            Self::Cut { ref links, resets } => {
                let fate = if resets { "drop" } else { "hold back" };
                format!("{fate} the traffic {}", describe_links(links))
            }
            Self::Refuse(ref links) => format!("refuse connections {}", describe_links(links)),
            Self::Delay(ref links, delay) => {
                format!("delay the traffic {} by {}", describe_links(links), length(delay))
            }
            Self::Congest { ref links, stall, .. } => {
                let links = describe_links(links);
                format!("stall single connections {links}, each for about {}", length(stall))
            }
            Self::PauseClients(ref ids) => {
                format!("freeze {}", numbered("process", "processes", ids.iter().copied()))
            }
            Self::SlowDisks { ref members, fsync } => {
                format!("add {} to each fsync of {}", length(fsync), servers(members))
            }
            Self::FarLinks { ref links, round_trip } => {
                format!("add {} to round trips {}", length(round_trip), describe_links(links))
            }
            Self::Neighbour(member, load) => {
                format!("load {} with {}", server(member), describe_load(load))
            }
        }
    }
}

fn server(member: usize) -> String {
    servers(&[member])
}

fn servers(members: &[usize]) -> String {
    numbered("server", "servers", members.iter().copied().map(server_id))
}

fn describe_step(&(action, member): &Step) -> String {
    let verb = match action {
        Action::Restart => "restart",
        Action::Kill => "kill and start",
        Action::ReplaceDisk => "replace the disk of",
        Action::Remove => "remove",
        Action::Add => "add",
    };
    format!("{verb} {}", server(member))
}

fn describe_order(server: String, request: AdminRequest) -> String {
    match request {
        AdminRequest::Snapshot => format!("make {server} take a snapshot"),
        AdminRequest::HandOver => format!("make {server} transfer its leadership"),
        _ => format!("send {server} an operator's request"),
    }
}

fn describe_affliction(server: String, affliction: Affliction) -> String {
    match affliction {
        Affliction::ClockJump(millis) => {
            let way = if millis < 0 { "back" } else { "forward" };
            let jump = length(Duration::from_millis(millis.unsigned_abs()));
            format!("set the wall clock of {server} {way} by {jump}")
        }
        Affliction::ClockDrift(share) => {
            let percent = share * 100.0;
            format!("make the clock of {server} {percent:.0}% fast, and the clients' as slow")
        }
        Affliction::FullDisk => format!("fill the disk of {server}"),
        Affliction::StalledSyncs => format!("make the fsyncs of {server} hang"),
        Affliction::FailedSyncs => format!("make the fsyncs of {server} fail"),
    }
}

fn describe_load(load: Load) -> &'static str {
    match load {
        Load::Crowd => "a crowd that lists a wide znode",
        Load::Watches => "very many watches",
        Load::BigClose => "the close of a session that has very many znodes",
        Load::SlowReaders => "large values and slow readers",
        Load::Dumps => "the four-letter dumps",
        Load::Backup => "a backup",
    }
}

/// The links as in "between server 1 and servers 2 and 3", or "from server 1 to process 7".
fn describe_links(links: &[Direction]) -> String {
    let mut targets_by_source = BTreeMap::<_, BTreeSet<_>>::new();
    for &(source, target) in links {
        targets_by_source.entry(source).or_default().insert(target);
    }
    let all: BTreeSet<_> = links.iter().flat_map(|&(source, target)| [source, target]).collect();
    let mut sources_by_targets = BTreeMap::<_, BTreeSet<_>>::new();
    for (source, targets) in targets_by_source {
        sources_by_targets.entry(targets).or_default().insert(source);
    }
    let groups: Vec<_> = sources_by_targets.iter().collect();
    match groups[..] {
        [] => "on no link".into(),
        [(one, other), (back_to, back_from)] if (one, other) == (back_from, back_to) => {
            format!("between {} and {}", describe_ends(one), describe_ends(other))
        }
        _ if links.len() == all.len() * (all.len() - 1) => format!("among {}", describe_ends(&all)),
        _ => list(groups.iter().map(|(targets, sources)| {
            format!("from {} to {}", describe_ends(sources), describe_ends(targets))
        })),
    }
}

fn describe_ends(ends: &BTreeSet<Endpoint>) -> String {
    let mut members = Vec::new();
    let mut processes = Vec::new();
    for end in ends {
        match *end {
            Endpoint::Member(member) => members.push(member),
            Endpoint::Client(process) => processes.push(process),
        }
    }
    let members = (!members.is_empty()).then(|| servers(&members));
    let processes = (!processes.is_empty()).then(|| numbered("process", "processes", processes));
    list(members.into_iter().chain(processes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_grouped_and_their_members_go_by_their_server_ids() {
        let describe = |pairs: &[(usize, usize)]| {
            let link = |&(from, to)| (Endpoint::Member(from), Endpoint::Member(to));
            describe_links(&pairs.iter().map(link).collect::<Vec<_>>())
        };
        assert_eq!(describe(&[(0, 1), (0, 2)]), "from server 1 to servers 2 and 3");
        assert_eq!(
            describe(&[(0, 1), (0, 2), (1, 0), (2, 0)]),
            "between server 1 and servers 2 and 3"
        );
        assert_eq!(
            describe(&[(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]),
            "among servers 1, 2 and 3"
        );
    }
}
