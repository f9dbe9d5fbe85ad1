//! Tests that a command's memory and work stay in proportion to what its client's znodes count for.

use std::sync::{Arc, Weak};

use paddock_proto::request::{
    ANY_VERSION, Create, CreateFlags, CreateTtl, Multi, SetAcl, Versioned, Write,
};
use paddock_proto::{Acl, Decode, Encode, ErrorCode, Identity, Password, Permissions, Zxid};

use super::acl::{AccessList, COMPARISONS};
use super::{Arrival, Caller, ClusterVersion, Command, Loader, Outcome, State, Verdict};

/// A state with one session.
struct Fixture {
    state: State,
    outcome: Outcome,
    caller: Caller,
}

impl Fixture {
    /// The state is at version 1, because the bounds must hold for the logs of release 0.1.0 too.
    fn new(identities: Vec<Identity>) -> Self {
        let mut state = State::default();
        assert_eq!(state.version(), ClusterVersion::V1);
        let mut outcome = Outcome::default();
        let arrival = Arrival { server: 1, identities };
        let password = Password::default();
        let open = Command::OpenSession { ticket: 0, timeout_ms: 1, arrival, password };
        state.apply(&open, 0, &mut outcome);
        let Verdict::Attached(caller) = outcome.verdict else { panic!("no session was opened") };
        Self { state, outcome, caller }
    }

    fn apply(&mut self, command: &Command<'_>) {
        self.state.apply(command, 0, &mut self.outcome);
    }

    fn write(&mut self, write: Write<'_>) -> Result<(), ErrorCode> {
        self.apply(&Command::Write { caller: self.caller, request: &write.to_bytes() });
        ErrorCode::check(i32::from_bytes(self.outcome.answer_bytes())?)
    }

    /// Applies `write`, and returns whether the state still keeps a copy of `acl` afterwards.
    fn keeps_acl_after(&mut self, acl: &[Acl], write: Write<'_>) -> bool {
        let list = self.state.tree.intern(acl);
        let weak: Weak<AccessList> = Arc::downgrade(&list);
        _ = self.write(write);
        drop(list);
        // The outcome holds on to the ACLs of its changes until the next command.
        self.apply(&Command::HashState(0));
        weak.upgrade().is_some()
    }
}

fn create<'a>(path: &'a str, acl: &[Acl], flags: CreateFlags) -> Write<'a> {
    Write::Create(Create { path: path.into(), data: None, acl: acl.to_vec(), flags })
}

fn versioned(path: &str) -> Versioned<'_> {
    Versioned { path: path.into(), version: ANY_VERSION }
}

fn user(number: usize) -> Identity {
    Identity::new("digest", format!("user-{number}:hash"))
}

fn acl_of(identities: impl IntoIterator<Item = Identity>) -> Vec<Acl> {
    let entry = |identity| Acl { permissions: Permissions::ALL, identity };
    identities.into_iter().map(entry).collect()
}

#[test]
fn ending_a_session_or_reaping_takes_memory_in_proportion_to_the_size_of_the_tree() {
    let mut fixture = Fixture::new(Vec::new());
    let open = Acl::open();
    let top = format!("/{}", "p".repeat(16_000));
    fixture.write(create(&top, &open, CreateFlags::PERSISTENT)).unwrap();
    for number in 0..100 {
        let parent = format!("{top}/{number}");
        let container = create(&parent, &open, CreateFlags::CONTAINER);
        fixture.write(Write::Multi(Multi(vec![container]))).unwrap();
        fixture.write(create(&format!("{parent}/e"), &open, CreateFlags::EPHEMERAL)).unwrap();
    }
    let charged = fixture.state.tree().approximate_bytes();
    let expiry = Command::ExpireSession(fixture.caller.session);
    let reap = Command::ReapContainers { emptied_by: Zxid(u64::MAX) };
    for (command, nodes_left) in [(expiry, 105), (reap, 5)] {
        fixture.apply(&command);
        assert_eq!(fixture.state.tree().node_count(), nodes_left);
        let taken = fixture.outcome.heap_bytes();
        assert!(taken < 2 * charged, "{taken} bytes for a tree of {charged}");
    }
}

#[test]
fn an_acl_is_kept_only_while_a_node_has_it() {
    let mut fixture = Fixture::new(vec![user(0)]);
    let acl = acl_of([user(0), user(1)]);
    let create = |path| create(path, &acl, CreateFlags::PERSISTENT);
    let set_acl = |path: &'static str, acl: &[Acl]| {
        Write::SetAcl(SetAcl { path: path.into(), acl: acl.to_vec(), version: ANY_VERSION })
    };
    let aborted = Write::Multi(Multi(vec![create("/a"), Write::Check(versioned("/missing"))]));
    for refused in [create("/missing/a"), set_acl("/missing", &acl), aborted] {
        assert!(!fixture.keeps_acl_after(&acl, refused));
    }
    for last_use in [Write::Delete(versioned("/a")), set_acl("/a", &Acl::open())] {
        assert!(fixture.keeps_acl_after(&acl, create("/a")));
        assert!(!fixture.keeps_acl_after(&acl, last_use));
    }
}

#[test]
fn the_steps_of_a_multi_do_not_each_search_a_long_acl() {
    let mut fixture = Fixture::new((2000..2063).map(user).collect());
    let acl = acl_of((0..1023).chain([2062]).map(user));
    fixture.write(create("/a", &acl, CreateFlags::PERSISTENT)).unwrap();
    let before = COMPARISONS.get();
    fixture.write(Write::Multi(Multi(vec![Write::Check(versioned("/a")); 100]))).unwrap();
    let comparisons = COMPARISONS.get() - before;
    assert!((1..2000).contains(&comparisons), "{comparisons} identities were compared");
}

#[test]
fn a_tiny_write_cannot_stand_for_a_huge_acl_from_version_2_on() {
    let long_name = |number| Identity::new("digest", format!("{number:01000}:hash"));
    let mut fixture = Fixture::new((0..64).map(long_name).collect());
    let auth = |bits| Acl { permissions: Permissions(bits), identity: Identity::new("auth", "") };
    let acl = Vec::from_iter((1..=16).map(auth));
    assert_eq!(fixture.write(create("/a", &acl, CreateFlags::PERSISTENT)), Ok(()));

    fixture.apply(&Command::RaiseVersion(ClusterVersion::V2));
    let refused = fixture.write(create("/b", &acl, CreateFlags::PERSISTENT));
    assert_eq!(refused, Err(ErrorCode::BadArguments));
    assert_eq!(fixture.write(create("/b", &acl[..1], CreateFlags::PERSISTENT)), Ok(()));
}

#[test]
fn a_check_compares_few_identities_however_long_the_acl_is() {
    let mut fixture = Fixture::new((0..64).map(user).collect());
    fixture.write(create("/a", &acl_of((0..1024).map(user)), CreateFlags::PERSISTENT)).unwrap();
    let before = COMPARISONS.get();
    fixture.write(Write::Multi(Multi(vec![Write::Check(versioned("/a"))]))).unwrap();
    assert_eq!(COMPARISONS.get() - before, 1);
}

/// Creates a parent whose children weigh 50 each, and returns the start of their paths.
fn heavy_prefix(fixture: &mut Fixture) -> String {
    let mut path = String::new();
    for name in ["a", "b", &"p".repeat(48 * 256)] {
        path = format!("{path}/{name}");
        fixture.write(create(&path, &Acl::open(), CreateFlags::PERSISTENT)).unwrap();
    }
    path + "/"
}

#[test]
fn the_ephemeral_nodes_of_a_session_are_limited_from_version_2_on() {
    let mut fixture = Fixture::new(Vec::new());
    let prefix = heavy_prefix(&mut fixture);
    let heavy = create(&prefix, &Acl::open(), CreateFlags::EPHEMERAL_SEQUENTIAL);
    let light = |path| create(path, &Acl::open(), CreateFlags::EPHEMERAL);
    for _ in 0..2000 {
        fixture.write(heavy.clone()).unwrap();
    }
    assert_eq!(fixture.write(light("/old")), Ok(()));
    fixture.apply(&Command::RaiseVersion(ClusterVersion::V2));
    fixture.write(Write::Delete(versioned("/old"))).unwrap();

    // A multi that is rolled back frees nothing, and takes nothing.
    let first = format!("{prefix}0000000000");
    let missing = Write::Check(versioned("/missing"));
    let steps = vec![Write::Delete(versioned(&first)), light("/new"), missing];
    fixture.write(Write::Multi(Multi(steps))).unwrap();
    assert_eq!(fixture.write(light("/new")), Err(ErrorCode::QuotaExceeded));
    let session = fixture.caller.session;
    assert_eq!(fixture.state.tree().ephemeral_weight(session), 100_000);

    let mut loader = Loader::default();
    fixture.state.snapshot().records().for_each(|record| loader.add(record).unwrap());
    fixture.state = loader.finish().unwrap();
    assert_eq!(fixture.write(light("/new")), Err(ErrorCode::QuotaExceeded));
    assert_eq!(fixture.write(create("/kept", &Acl::open(), CreateFlags::PERSISTENT)), Ok(()));

    fixture.write(Write::Delete(versioned(&first))).unwrap();
    assert_eq!(fixture.write(light("/new")), Ok(()));
    fixture.apply(&Command::ExpireSession(session));
    assert_eq!(fixture.state.tree().ephemeral_weight(session), 0);
}

#[test]
fn nodes_that_are_due_together_are_reaped_in_parts_from_version_2_on() {
    for (version, left) in [(ClusterVersion::V1, 0), (ClusterVersion::V2, 48)] {
        let mut fixture = Fixture::new(Vec::new());
        fixture.apply(&Command::RaiseVersion(version));
        let path = heavy_prefix(&mut fixture).into();
        let node =
            Create { path, data: None, acl: Acl::open(), flags: CreateFlags::TTL_SEQUENTIAL };
        let step = Write::CreateTtl(CreateTtl { node, ttl_ms: 1 });
        // The limit is reached at the 400th znode, and its multi's other two go with it.
        for _ in 0..150 {
            fixture.write(Write::Multi(Multi(vec![step.clone(); 3]))).unwrap();
        }
        fixture.apply(&Command::ReapTtlNodes { due_by_ms: 1 });
        assert_eq!(fixture.state.tree().expiring().count(), left);
        fixture.apply(&Command::ReapTtlNodes { due_by_ms: 1 });
        assert_eq!(fixture.state.tree().expiring().count(), 0);
    }
}
