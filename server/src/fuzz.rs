//! Each decoder that the server has of its own, as a function of any bytes that must not panic.
//!
//! The test here damages each target's samples from a fixed seed. `fuzz/` runs the same targets under
//! libFuzzer.

use std::sync::Arc;

use paddock_proto::reply::{MultiReadReply, MultiReply};
use paddock_proto::request::*;
use paddock_proto::*;

use crate::config::ServerLine;
use crate::import::fuzz as import;
use crate::state::{Caller, Command, Loader, Outcome, State, public};
use crate::storage::{OpenFile, SealedReader};
use crate::{Config, encoding};

/// What to do with some bytes, and some bytes that are right for it.
pub type Target = (fn(&[u8]), fn() -> Vec<Vec<u8>>);

/// All of them.
pub const TARGETS: [Target; 7] = [
    (messages, request_samples),
    (writes, request_samples),
    (state_records, state_samples),
    (sealed_file, || vec![include_bytes!("../../tests/fixtures/format-1/backup").into()]),
    (zoo_cfg, zoo_cfg_samples),
    (import::files, import::file_samples),
    (import::contents, import::content_samples),
];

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
    ];
    let read =
        Read::MultiRead(MultiRead(vec![Read::GetData(Lookup { path: "/a".into(), watch: true })]));
    let writes = steps.iter().chain(&others).map(Encode::to_bytes);
    writes.chain([read.to_bytes(), ConnectRequest::default().to_bytes()]).collect()
}

/// All that either end of a client's connection decodes.
fn messages(bytes: &[u8]) {
    _ = (Read::from_bytes(bytes), Credential::from_bytes(bytes), ConnectRequest::from_bytes(bytes));
    _ = (
        MultiReply::from_bytes(bytes),
        MultiReadReply::from_bytes(bytes),
        Notification::from_bytes(bytes),
    );
    _ = (ConnectResponse::from_bytes(bytes), serde_json::from_slice::<admin::Call>(bytes));
}

/// A write is decoded as it is applied, so a panic here would stop every member.
fn writes(request: &[u8]) {
    let (mut state, caller) = furnished_state();
    let mut outcome = Outcome::default();
    for _ in 0..2 {
        state.apply(&Command::Write { caller, request }, 0, &mut outcome);
    }
    assert_survives_a_snapshot(&state);
    state.apply(&Command::ExpireSession(caller.session), 0, &mut outcome);
}

fn furnished_state() -> (State, Caller) {
    let (mut state, mut outcome) = (State::default(), Outcome::default());
    let open = Command::OpenSession {
        ticket: 0,
        timeout_ms: 1,
        arrival: Default::default(),
        password: Password::default(),
    };
    state.apply(&open, 0, &mut outcome);
    let caller = Caller { session: SessionId(state.zxid().0), connection: state.zxid() };
    for request in &request_samples()[..5] {
        state.apply(&Command::Write { caller, request }, 0, &mut outcome);
    }
    (state, caller)
}

fn records_of(state: &State) -> Vec<u8> {
    state.image().records().flat_map(|record| encoding::encode(&record)).collect()
}

fn load(mut records: &[u8]) -> Option<State> {
    let mut loader = Loader::default();
    while !records.is_empty() {
        loader.add(encoding::decode_next(&mut records).ok()?).ok()?;
    }
    loader.finish().ok()
}

pub(crate) fn assert_survives_a_snapshot(state: &State) {
    assert_eq!(
        load(&records_of(state)).map(|copy| copy.image().digest()),
        Some(state.image().digest())
    );
    _ = public::locks(state.tree());
}

fn state_samples() -> Vec<Vec<u8>> {
    vec![records_of(&furnished_state().0)]
}

/// What lies behind the checksums of a snapshot or a backup.
fn state_records(records: &[u8]) {
    if let Some(mut state) = load(records) {
        state.leave_old_cluster();
        assert_survives_a_snapshot(&state);
    }
}

fn sealed_file(bytes: &[u8]) {
    let file = OpenFile { path: "backup".into(), file: Arc::new(temporary(bytes).into_file()) };
    if let Ok(mut reader) = SealedReader::new(&file) {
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

fn zoo_cfg(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    ServerLine::parse(&text);
    // A key that names a file would have it read whatever that is.
    if !text.contains('/') && !text.contains('\\') {
        _ = Config::from_file(temporary(bytes).path()).map(|config| config.settings());
    }
}

fn temporary(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().expect("there is a directory for temporary files");
    std::fs::write(&file, bytes).map(|()| file).expect("it has room")
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(2181),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_decoder_panics_on_a_damaged_sample(
            (target, sample) in any::<(Index, Index)>(),
            damage in vec((any::<Index>(), 0..4, prop_oneof![any::<u8>(), Just(0), Just(255)]), 0..4),
        ) {
            let (run, samples) = target.get(&super::TARGETS);
            let mut bytes = sample.get(&samples()).clone();
            for (at, kind, byte) in damage {
                let at = at.index(bytes.len());
                match kind {
                    0 => bytes.truncate(at + 1),
                    1 => bytes.insert(at, byte),
                    _ => bytes[at] = byte,
                }
            }
            run(&bytes);
        }
    }
}
