//! Fuzz targets. Each target feeds arbitrary bytes to some of the server's decoders, and must not
//! panic.
//!
//! The test in this file damages each target's samples, with a fixed random seed. The crate in
//! `fuzz/` runs the same targets under libFuzzer.

use std::sync::Arc;

use paddock_proto::lock_names::UNFAIR_MARKER;
use paddock_proto::reply::{MultiReadReply, MultiReply};
use paddock_proto::request::*;
use paddock_proto::*;

use crate::config::ServerLine;
use crate::import::fuzz as import;
use crate::state::{Arrival, Caller, ClusterVersion, Command, Loader, Outcome, State, public};
use crate::storage::{BlockingFile, ImmutableReader};
use crate::{Config, encoding};

/// One thing to fuzz.
#[derive(Clone, Copy)]
pub struct Target {
    /// Runs the target on any bytes.
    pub run: fn(&[u8]),
    /// Makes some valid inputs, for the fuzzer to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
}

/// Every target.
pub const TARGETS: [Target; 7] = [
    Target { run: messages, samples: request_samples },
    Target { run: writes, samples: request_samples },
    Target { run: state_records, samples: state_samples },
    Target { run: backup_file, samples: backup_samples },
    Target { run: zoo_cfg, samples: zoo_cfg_samples },
    Target { run: import::files, samples: import::file_samples },
    Target { run: imported_contents, samples: import::content_samples },
];

/// How many of [`request_samples`] are creates. They come first.
const CREATE_SAMPLES: usize = 5;

fn request_samples() -> Vec<Vec<u8>> {
    let node = |path: &'static str, flags| Create {
        path: path.into(),
        data: Some(b"data"),
        acl: Acl::open(),
        flags,
    };
    let steps = vec![
        Write::Create(node("/a", CreateFlags::PERSISTENT)),
        Write::Create2(node("/a/lock-", CreateFlags::EPHEMERAL_SEQUENTIAL)),
        Write::CreateContainer(node("/box", CreateFlags::CONTAINER)),
        Write::CreateTtl(CreateTtl { node: node("/box/ttl", CreateFlags::TTL), ttl_ms: 1000 }),
        Write::CreateWithParents(CreateWithParents {
            node: node("/b/c/d", CreateFlags::EPHEMERAL),
            containers: true,
        }),
        Write::SetData(SetData { path: "/a".into(), data: None, version: 0 }),
        Write::Add(Add { path: "/a".into(), delta: i64::MAX }),
        Write::Delete(Versioned { path: "/b/c/d".into(), version: ANY_VERSION }),
    ];
    let others = [
        Write::Multi(Multi(steps.clone())),
        Write::SetAcl(SetAcl { path: "/a".into(), acl: Acl::open(), version: ANY_VERSION }),
        Write::Contend(Contend {
            node: node("/a/permits2-lock-", CreateFlags::EPHEMERAL_SEQUENTIAL),
            permits: 2,
        }),
        Write::HandOff(Owned { path: "/a/lock-0000000000".into(), czxid: Zxid(1) }),
        Write::ContendUnfair(ContendUnfair {
            node: Create {
                data: Some(UNFAIR_MARKER.as_bytes()),
                ..node("/a/u", CreateFlags::EPHEMERAL)
            },
            tokens: 2,
        }),
        Write::DeclareWait(DeclareWait {
            waiter: Owned { path: "/a/u#waiters/unfair-lock-0000000001".into(), czxid: Zxid(2) },
            holds: vec![Owned { path: "/a/u".into(), czxid: Zxid(1) }],
        }),
        Write::TakeJob(TakeJob { jobs: "/a".into(), label: "".into(), acl: Acl::open() }),
    ];
    let read =
        Read::MultiRead(MultiRead(vec![Read::GetData(Lookup { path: "/a".into(), watch: true })]));
    let writes = steps.iter().chain(&others).map(Encode::to_bytes);
    writes.chain([read.to_bytes(), ConnectRequest::default().to_bytes()]).collect()
}

/// Decodes the bytes as each message that either end of a client's connection reads.
fn messages(bytes: &[u8]) {
    _ = ConnectRequest::from_bytes(bytes);
    _ = ConnectResponse::from_bytes(bytes);
    _ = Read::from_bytes(bytes);
    _ = Credential::from_bytes(bytes);
    _ = MultiReply::from_bytes(bytes);
    _ = MultiReadReply::from_bytes(bytes);
    _ = Notification::from_bytes(bytes);
    _ = serde_json::from_slice::<admin::Call>(bytes);
}

/// Applies the bytes as a write. A write is decoded as it is applied, so a panic here would stop
/// every member.
fn writes(request: &[u8]) {
    for version in (ClusterVersion::V1.0..=ClusterVersion::LATEST.0).map(ClusterVersion) {
        let (mut state, caller) = sample_state(version);
        let mut outcome = Outcome::default();
        // The second attempt meets whatever the first one created.
        for _ in 0..2 {
            state.apply(&Command::Write { caller, request }, 0, &mut outcome);
        }
        assert_survives_a_snapshot(&state);
        state.apply(&Command::ExpireSession(caller.session), 0, &mut outcome);
    }
}

/// A state with one session, which has created a znode of each kind.
fn sample_state(version: ClusterVersion) -> (State, Caller) {
    let mut state = State::default();
    let mut outcome = Outcome::default();
    state.apply(&Command::RaiseVersion(version), 0, &mut outcome);
    let open = Command::OpenSession {
        ticket: 0,
        timeout_ms: 1,
        arrival: Arrival::default(),
        password: Password::default(),
    };
    state.apply(&open, 0, &mut outcome);
    let caller = Caller { session: SessionId(state.zxid().0), connection: state.zxid() };
    for request in &request_samples()[..CREATE_SAMPLES] {
        state.apply(&Command::Write { caller, request }, 0, &mut outcome);
    }
    (state, caller)
}

fn records_of(state: &State) -> Vec<u8> {
    state.snapshot().records().flat_map(|record| encoding::encode(&record)).collect()
}

fn load(mut records: &[u8]) -> Option<State> {
    let mut loader = Loader::default();
    while !records.is_empty() {
        loader.add(encoding::decode_next(&mut records).ok()?).ok()?;
    }
    loader.finish().ok()
}

/// Checks that the state has the same hash after it is stored and loaded, and that it can be
/// viewed.
fn assert_survives_a_snapshot(state: &State) {
    let copy = load(&records_of(state)).expect("a state's own records load");
    assert_eq!(copy.snapshot().state_hash(), state.snapshot().state_hash());
    _ = public::suspected_deadlocks(&public::locks(state.tree(), i64::MAX));
}

fn state_samples() -> Vec<Vec<u8>> {
    let versions = [ClusterVersion::V1, ClusterVersion::LATEST];
    versions.map(|version| records_of(&sample_state(version).0)).into()
}

/// Loads the bytes as the records that lie behind the checksums of a snapshot or a backup.
fn state_records(records: &[u8]) {
    if let Some(mut state) = load(records) {
        state.leave_old_cluster();
        assert_survives_a_snapshot(&state);
    }
}

/// Imports the bytes as what lies behind the checksums of ZooKeeper's files.
fn imported_contents(bytes: &[u8]) {
    if let Some(state) = import::contents(bytes) {
        assert_survives_a_snapshot(&state);
    }
}

fn backup_samples() -> Vec<Vec<u8>> {
    vec![include_bytes!("../../tests/fixtures/format-1/backup").into()]
}

/// Reads the bytes as the checksummed blocks of a snapshot or a backup.
fn backup_file(bytes: &[u8]) {
    let file = Arc::new(temporary_file(bytes).into_file());
    let file = BlockingFile::new("backup".into(), file);
    if let Ok(mut reader) = ImmutableReader::new(&file) {
        while let Ok(Some(_)) = reader.next_block() {}
    }
}

fn zoo_cfg_samples() -> Vec<Vec<u8>> {
    let line = "[::1]:2888:3888:participant;0.0.0.0:2181";
    let file = format!(
        "dataDir=none\ntickTime=2000\nmaxSessionTimeout=-1\nserver.1={line}\n4lw.commands.whitelist=a, b\n"
    );
    vec![line.into(), file.into()]
}

/// Parses the bytes as one `server.N` line, and as a whole configuration file.
fn zoo_cfg(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    ServerLine::parse(&text);
    // Some keys name a file to read, so a text that could hold a path is not parsed.
    if !text.contains('/') && !text.contains('\\') {
        _ = Config::from_file(temporary_file(bytes).path()).map(|config| config.settings());
    }
}

fn temporary_file(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().expect("there is a directory for temporary files");
    std::fs::write(&file, bytes).expect("a temporary file can be written");
    file
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    #[derive(Clone, Copy, Debug)]
    enum Damage {
        CutAfter,
        Insert(u8),
        Replace(u8),
    }

    fn damage() -> impl Strategy<Value = Damage> {
        // Lengths are most often wrong in an interesting way at the extremes.
        let byte = || prop_oneof![any::<u8>(), Just(u8::MIN), Just(u8::MAX)];
        prop_oneof![
            1 => Just(Damage::CutAfter),
            1 => byte().prop_map(Damage::Insert),
            2 => byte().prop_map(Damage::Replace),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(2181),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_decoder_panics_on_a_damaged_sample(
            target in any::<Index>(),
            sample in any::<Index>(),
            damages in vec((any::<Index>(), damage()), 0..4),
        ) {
            let super::Target { run, samples } = target.get(&super::TARGETS);
            let mut bytes = sample.get(&samples()).clone();
            for (at, damage) in damages {
                let at = at.index(bytes.len());
                match damage {
                    Damage::CutAfter => bytes.truncate(at + 1),
                    Damage::Insert(byte) => bytes.insert(at, byte),
                    Damage::Replace(byte) => bytes[at] = byte,
                }
            }
            run(&bytes);
        }
    }
}
