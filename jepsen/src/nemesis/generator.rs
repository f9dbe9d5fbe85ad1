//! The nemesis's generator, which draws a fault's victims and its duration. It changes nothing.

use std::time::Duration;

use paddock_platform::SmallLimit;
use strum::VariantArray;

use super::fault::Fault;
use super::kind::{FaultKind, Lane};
use super::neighbour::Load;
use super::operator::draw_steps;
use crate::cluster::{AdminRequest, Affliction, Cluster, Tampering};
use crate::fabric::{Direction, Endpoint};
use crate::process::Process;
use crate::timing::{MAX_CLOCK_DRIFT, USUAL_SESSION_TIMEOUT};

const MAX_DELAY: Duration = Duration::from_millis(150);
const MAX_CONGESTION_DELAY: Duration = Duration::from_millis(40);
const MIN_STALL: Duration = Duration::from_millis(50);
const MAX_EXTRA_STALL: Duration = Duration::from_millis(400);
const MAX_CLOCK_JUMP_MS: u64 = 3_600_000;

const MAX_FSYNC: Duration = Duration::from_secs(2);
const MAX_ROUND_TRIP: Duration = Duration::from_millis(300);

/// Slow disks and far links last for at least this long, and for up to three times as long.
const MIN_LONG_FAULT: Duration = Duration::from_secs(5);

/// Most faults draw from three scales, so that some pass unnoticed, and some outlast an election or
/// a session.
pub fn duration(kind: FaultKind, process: &Process) -> Duration {
    // A disk that hangs stops its leader only once a follower needs something from it.
    if kind.lane().is_long() || (kind == FaultKind::StalledSyncs && process.one_in(4)) {
        return MIN_LONG_FAULT + process.random_time(2 * MIN_LONG_FAULT);
    }
    let timeout = process.random_session_timeout();
    let scales = [timeout / 10, timeout, 3 * timeout];
    let scale = scales[process.random_index(scales.len())];
    process.random_time(scale)
}

/// Some clusters bootstrap on slow disks or far links, and the others meet them unprepared.
pub fn first_quiet_time(lane: Lane, process: &Process) -> Duration {
    if !lane.is_long() {
        process.random_time(USUAL_SESSION_TIMEOUT)
    } else if process.one_in(5) {
        Duration::ZERO
    } else {
        process.random_time(3 * MIN_LONG_FAULT)
    }
}

/// A longer fault needs a longer recovery, or the workloads would get little done.
pub fn quiet_time(fault_time: Duration, process: &Process) -> Duration {
    process.random_time(USUAL_SESSION_TIMEOUT + 2 * fault_time)
}

/// `target` is the endpoint that has just entered a rare state, if the fault is aimed at one.
pub async fn fault(
    kind: FaultKind,
    target: Option<Endpoint>,
    process: &Process,
    cluster: &impl Cluster,
    client_ids: impl Iterator<Item = u64>,
) -> Fault {
    let size = cluster.size();
    let victim = victim(kind, target, process, cluster).await;
    // Every fault that strikes several members takes them from the front, beginning with the
    // victim.
    let member_order: Vec<_> = (0..size).map(|offset| (victim + offset) % size).collect();
    let members: Vec<_> = member_order.iter().copied().map(Endpoint::Member).collect();
    let (alone, others) = members.split_at(1);
    let (minority, majority) = members.split_at(size / 2);
    let is_struck = |id: &u64| process.one_in(2) || target == Some(Endpoint::Client(*id));
    let client_ids: Vec<_> = client_ids.filter(is_struck).collect();
    let clients: Vec<_> = client_ids.iter().copied().map(Endpoint::Client).collect();
    let partition = |links| Fault::Cut { links, resets: process.one_in(2) };

    match kind {
        FaultKind::KillOne => Fault::Kill(vec![victim]),
        FaultKind::KillMajority => Fault::Kill(member_order[..size / 2 + 1].into()),
        FaultKind::KillAll => Fault::Kill(member_order),
        FaultKind::PauseMember => Fault::Pause(victim),
        FaultKind::Snapshot => Fault::Order(victim, AdminRequest::Snapshot),
        FaultKind::LeaderTransfer => Fault::Order(victim, AdminRequest::HandOver),
        FaultKind::WipeMember => Fault::Wipe(victim),
        FaultKind::Operator => Fault::Operate(draw_steps(process, &member_order)),
        FaultKind::ChangeBuild if cluster.runs_old_build(victim) => Fault::Upgrade(victim),
        FaultKind::ChangeBuild => Fault::Downgrade { member: victim, is_wiped: process.one_in(3) },
        FaultKind::RemoveMember => Fault::Remove {
            member: victim,
            is_wiped: process.one_in(2),
            observes: process.one_in(2),
        },
        FaultKind::RevertDisk => Fault::Tamper(victim, Tampering::Revert),
        FaultKind::FlipBit => {
            // After a crash, only another member can tell a corrupt last write from a torn one.
            let after_clean_stop = size == 1 || process.one_in(2);
            Fault::Tamper(victim, Tampering::FlipBit { after_clean_stop })
        }
        FaultKind::FullDisk => Fault::Afflict(victim, Affliction::FullDisk),
        FaultKind::StalledSyncs => Fault::Afflict(victim, Affliction::StalledSyncs),
        FaultKind::FailedSyncs => Fault::Afflict(victim, Affliction::FailedSyncs),

        FaultKind::IsolateLeader => partition(both_ways(alone, others)),
        FaultKind::Halves => partition(both_ways(minority, majority)),
        // The first member of the majority is the bridge, which still reaches both sides.
        FaultKind::Bridge => partition(both_ways(minority, &majority[1..])),
        FaultKind::OneWay => {
            let is_mute = process.one_in(2);
            partition(if is_mute { one_way(alone, others) } else { one_way(others, alone) })
        }
        FaultKind::RefuseDials => {
            // The leader lives on, and can still dial the followers that take it for dead.
            let misled = 1 + process.random_index(others.len().max(1));
            Fault::Refuse(one_way(&others[..misled.min(others.len())], alone))
        }
        FaultKind::Delay => Fault::Delay(both_ways(alone, others), process.random_time(MAX_DELAY)),
        FaultKind::StallConnections => Fault::Congest {
            links: one_way(&members, &members),
            delay: process.random_time(MAX_CONGESTION_DELAY),
            stall: MIN_STALL + process.random_time(MAX_EXTRA_STALL),
        },
        FaultKind::ClockJump => {
            let jump =
                process.random_below(2 * MAX_CLOCK_JUMP_MS) as i64 - MAX_CLOCK_JUMP_MS as i64;
            Fault::Afflict(victim, Affliction::ClockJump(jump))
        }
        FaultKind::ClockDrift => Fault::Afflict(victim, Affliction::ClockDrift(MAX_CLOCK_DRIFT)),

        FaultKind::PauseClients => Fault::PauseClients(client_ids),
        FaultKind::CutClients => partition(both_ways(&clients, &members)),
        FaultKind::LoseReplies => Fault::Cut { links: one_way(&members, &clients), resets: true },
        FaultKind::HeavyNeighbour => {
            Fault::Neighbour(victim, Load::VARIANTS[process.random_index(Load::VARIANTS.len())])
        }

        FaultKind::SlowDisks => {
            let [half, more] = [500, 1300].map(Duration::from_millis);
            let fsyncs = [half, more, MAX_FSYNC, process.random_time(MAX_FSYNC)];
            // Each segment costs three fsyncs, and the bound on service allows for few segments.
            let has_small_segments =
                process.world.small_limits.contains_key(&SmallLimit::SegmentBytes);
            let divisor = if has_small_segments { 10 } else { 1 };
            Fault::SlowDisks {
                members: if process.one_in(2) { vec![victim] } else { member_order },
                fsync: fsyncs[process.random_index(fsyncs.len())] / divisor,
            }
        }
        FaultKind::FarLinks => {
            let is_one = process.one_in(2);
            let is_farthest = process.one_in(2);
            Fault::FarLinks {
                links: if is_one { both_ways(alone, others) } else { one_way(&members, &members) },
                round_trip: if is_farthest {
                    MAX_ROUND_TRIP
                } else {
                    process.random_time(MAX_ROUND_TRIP)
                },
            }
        }
    }
}

/// Some kinds of fault always aim at the leader, and the others often do. Otherwise, or if there is
/// no leader, the victim is the target, or else a random member.
async fn victim(
    kind: FaultKind,
    target: Option<Endpoint>,
    process: &Process,
    cluster: &impl Cluster,
) -> usize {
    use FaultKind::{IsolateLeader, LeaderTransfer, RefuseDials};
    let target = match target {
        Some(Endpoint::Member(member)) => Some(member),
        Some(Endpoint::Client(_)) | None => None,
    };
    let aims_at_leader = matches!(kind, IsolateLeader | RefuseDials | LeaderTransfer)
        || process.one_in(if target.is_some() { 3 } else { 2 });
    let leader = if aims_at_leader { cluster.leader().await } else { None };
    let random_member = process.random_index(cluster.size());
    leader.or(target).unwrap_or(random_member)
}

/// The links from each of `sources` to each of `targets`. No endpoint has a link to itself.
fn one_way(sources: &[Endpoint], targets: &[Endpoint]) -> Vec<Direction> {
    let pairs = sources.iter().flat_map(|&from| targets.iter().map(move |&to| (from, to)));
    pairs.filter(|(from, to)| from != to).collect()
}

fn both_ways(one_side: &[Endpoint], other_side: &[Endpoint]) -> Vec<Direction> {
    [one_way(one_side, other_side), one_way(other_side, one_side)].concat()
}
