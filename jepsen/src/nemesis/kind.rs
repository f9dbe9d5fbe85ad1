//! The kinds of fault, by the names that `--fault` takes.

// A seed picks kinds by position, so reordering them changes what every seed means.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum FaultKind {
    /// Kill one member
    KillOne,
    /// Kill a majority of the members
    KillMajority,
    /// Kill every member
    KillAll,
    /// Freeze one member
    PauseMember,
    /// Make one member take a snapshot
    Snapshot,
    /// Make the leader transfer its leadership
    LeaderTransfer,
    /// Kill one member, and start it with an empty disk
    WipeMember,
    /// Restart, wipe, remove and add members, each step as soon as all are ready
    Operator,
    /// Remove one member from the membership, and add it again
    RemoveMember,
    /// Start one member from an old copy of its disk
    RevertDisk,
    /// Flip one bit on a stopped member's disk
    FlipBit,
    /// Let no file of one member grow
    FullDisk,
    /// Hold up one member's disk
    StalledSyncs,
    /// Make one member's fsyncs fail
    FailedSyncs,
    /// Partition the leader from the other members
    IsolateLeader,
    /// Partition the members into a minority and a majority
    Halves,
    /// Partition the members into two sides, with one member that reaches both
    Bridge,
    /// Let one member only send, or only receive
    OneWay,
    /// Make a live leader look dead to some followers
    RefuseDials,
    /// Delay one member's traffic with the others
    Delay,
    /// Hold up single connections between members while the others flow
    StallConnections,
    /// Set one member's wall clock forward or back
    ClockJump,
    /// Make one member's clock run fast, and the clients' clocks slow
    ClockDrift,
    /// Freeze some clients
    PauseClients,
    /// Partition some clients from all members
    CutClients,
    /// Deliver some clients' requests, but lose the replies
    LoseReplies,
    /// Make the fsyncs of one member or all take up to 2 s, while other faults strike
    SlowDisks,
    /// Give one member or all round trips of up to 300 ms, while other faults strike
    FarLinks,
    /// Let a client do something costly but legal
    HeavyNeighbour,
    /// Restart one member with the new build if it has the old one, and otherwise with the old
    ChangeBuild,
}

/// A group of faults of which only one is active at a time.
#[derive(Clone, Copy, PartialEq, Eq, strum::VariantArray)]
pub enum Lane {
    /// Faults of a member's process or disk, and of the membership.
    Members,
    /// Faults of the links between members, and of clocks.
    Network,
    Clients,
    /// Slow disks, which outlast several other faults and the recovery from them.
    Disks,
    /// Far links, which do the same.
    Distance,
}

impl Lane {
    /// Whether the lane's faults outlast those of the other lanes.
    pub fn is_long(self) -> bool {
        matches!(self, Self::Disks | Self::Distance)
    }
}

impl FaultKind {
    pub fn lane(self) -> Lane {
        use FaultKind::*;
        match self {
            KillOne | KillMajority | KillAll | PauseMember | Snapshot | LeaderTransfer
            | WipeMember | Operator | RemoveMember | RevertDisk | FlipBit | FullDisk
            | StalledSyncs | FailedSyncs | ChangeBuild => Lane::Members,
            IsolateLeader | Halves | Bridge | OneWay | RefuseDials | Delay | StallConnections
            | ClockJump | ClockDrift => Lane::Network,
            PauseClients | CutClients | LoseReplies | HeavyNeighbour => Lane::Clients,
            SlowDisks => Lane::Disks,
            FarLinks => Lane::Distance,
        }
    }

    /// Whether the fault lasts for a drawn time, and not just until its work is done.
    pub fn has_duration(self) -> bool {
        use FaultKind::*;
        !matches!(self, Snapshot | LeaderTransfer | Operator | HeavyNeighbour)
    }

    /// Whether the fault strikes only the harness's own clients, and puts no load on a member.
    pub fn spares_the_cluster(self) -> bool {
        matches!(self, Self::PauseClients | Self::CutClients | Self::LoseReplies)
    }

    /// Whether the fault uses admin requests or the platform's disk, which ZooKeeper lacks.
    pub fn needs_paddock(self) -> bool {
        use FaultKind::*;
        matches!(
            self,
            Snapshot
                | LeaderTransfer
                | WipeMember
                | Operator
                | RemoveMember
                | SlowDisks
                | HeavyNeighbour
        )
    }

    /// Whether the fault uses a fake disk, clock or old build.
    pub fn needs_simulation(self) -> bool {
        use FaultKind::*;
        matches!(
            self,
            RevertDisk
                | FlipBit
                | FullDisk
                | StalledSyncs
                | FailedSyncs
                | ClockJump
                | ClockDrift
                | ChangeBuild
        )
    }
}
