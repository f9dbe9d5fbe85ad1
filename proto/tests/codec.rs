//! The codec gives back what it was given, survives any bytes, and matches ZooKeeper's layout.

use std::borrow::Cow;

use paddock_proto::path::{self, Contender, PathError};
use paddock_proto::reply::{MultiReadReply, MultiReply, Written};
use paddock_proto::request::*;
use paddock_proto::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn text() -> impl Strategy<Value = Cow<'static, str>> {
    ".{0,12}".prop_map(Cow::from)
}

fn data() -> impl Strategy<Value = Option<&'static [u8]>> {
    any::<Option<Vec<u8>>>().prop_map(|data| data.map(|data| &*data.leak()))
}

fn acl() -> impl Strategy<Value = Vec<Acl>> {
    let entry = |(bits, scheme, id)| Acl {
        permissions: Permissions(bits),
        identity: Identity::new(scheme, id),
    };
    vec((any::<i32>(), text(), text()).prop_map(entry), 0..3)
}

fn step() -> impl Strategy<Value = Write<'static>> {
    (0..10, text(), data(), acl(), any::<i32>()).prop_map(|(choice, path, data, acl, version)| {
        let node =
            Create { path: path.clone(), data, acl, flags: CreateFlags(version.rem_euclid(7)) };
        match choice {
            0 => Write::Create(node),
            1 => Write::Create2(node),
            2 => Write::CreateContainer(node),
            3 => Write::CreateWithParents(CreateWithParents { node, containers: version > 0 }),
            4 => Write::Delete(Versioned { path, version }),
            5 => Write::Check(Versioned { path, version }),
            6 => Write::Fence(Owned { path, czxid: Zxid(version as u64) }),
            7 => Write::CreateTtl(CreateTtl { node, ttl_ms: version.into() }),
            8 => Write::Add(Add { path, delta: version.into() }),
            _ => Write::SetData(SetData { path, data, version }),
        }
    })
}

fn write() -> impl Strategy<Value = Write<'static>> {
    prop_oneof![step(), vec(step(), 0..5).prop_map(|steps| Write::Multi(Multi(steps)))]
}

fn read() -> impl Strategy<Value = Read<'static>> {
    (0..6, text(), any::<bool>(), vec(text(), 0..4)).prop_map(|(choice, path, watch, paths)| {
        match choice {
            0 => Read::Exists(Lookup { path, watch }),
            1 => Read::GetChildren2(Lookup { path, watch }),
            2 => Read::GetAcl(path),
            3 => Read::RemoveWatches(SelectWatches { path, watch_type: WatchType::Any }),
            4 => Read::MultiRead(MultiRead(
                paths.into_iter().map(|path| Read::GetData(Lookup { path, watch })).collect(),
            )),
            _ => Read::SetWatches2(SetWatches2 {
                recursive: paths,
                persistent: vec![path],
                ..Default::default()
            }),
        }
    })
}

fn multi_reply() -> impl Strategy<Value = MultiReply<'static>> {
    let written = (0..5, text(), any::<i32>()).prop_map(|(choice, path, version)| match choice {
        0 => Written::Created(path),
        1 => Written::CreatedWithStat(path, Stat { version, ..Stat::default() }),
        2 => Written::Updated(Stat { version, ..Stat::default() }),
        3 => Written::Deleted,
        _ => Written::Checked,
    });
    let aborted = |(failed, after)| MultiReply::Aborted {
        steps: failed + after,
        failed,
        code: ErrorCode::NoNode,
    };
    prop_oneof![
        vec(written, 0..5).prop_map(MultiReply::Committed),
        (0..4usize, 1..4usize).prop_map(aborted)
    ]
}

/// Whatever decodes must encode to bytes that decode to the same thing.
macro_rules! assert_stable {
    ($bytes:expr, $($record:ty),*) => {$(
        if let Ok(value) = <$record>::from_bytes($bytes) {
            let again = value.to_bytes();
            assert_eq!(<$record>::from_bytes(&again), Ok(value));
        }
    )*};
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(2181),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn requests_and_replies_round_trip(write in write(), read in read(), reply in multi_reply()) {
        let write_bytes = write.to_bytes();
        prop_assert_eq!(Write::from_bytes(&write_bytes), Ok(write));
        let read_bytes = read.to_bytes();
        prop_assert_eq!(Read::from_bytes(&read_bytes), Ok(read));
        let reply_bytes = reply.to_bytes();
        prop_assert_eq!(MultiReply::from_bytes(&reply_bytes), Ok(reply));
    }

    #[test]
    fn a_truncated_write_is_malformed(write in write(), cut in any::<prop::sample::Index>()) {
        let bytes = write.to_bytes();
        prop_assert_eq!(Write::from_bytes(&bytes[..cut.index(bytes.len())]), Err(Malformed));
    }

    #[test]
    fn damaged_bytes_decode_to_something_stable_or_not_at_all(
        bytes in prop_oneof![
            write().prop_map(|write| write.to_bytes()),
            read().prop_map(|read| read.to_bytes()),
            multi_reply().prop_map(|reply| reply.to_bytes()),
            vec(any::<u8>(), 1..64),
        ],
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = bytes;
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        assert_stable!(&bytes, Write, Read, MultiReply, MultiReadReply);
        assert_stable!(&bytes, ConnectRequest, ConnectResponse, Notification, Credential);
    }

    #[test]
    fn a_valid_path_is_its_parent_joined_with_its_name(path in "(/[a-c. é]{0,3}){1,4}") {
        if path::validate(&path).is_ok() && path != "/" {
            let (parent, name) = path::split(&path).unwrap();
            prop_assert_eq!(path::validate(parent), Ok(()));
            prop_assert_eq!(&path::join(parent, name), &path);
            prop_assert_eq!(path::ancestors(&path).count(), path.matches('/').count() + 1);
        }
    }
}

#[test]
fn a_create_has_zookeepers_layout() {
    let create =
        Create { path: "/a".into(), data: None, acl: Acl::open(), flags: CreateFlags::EPHEMERAL };
    let expected = b"\0\0\0\x01\0\0\0\x02/a\xff\xff\xff\xff\
        \0\0\0\x01\0\0\0\x1f\0\0\0\x05world\0\0\0\x06anyone\0\0\0\x01";
    assert_eq!(Write::Create(create).to_bytes(), expected);
    assert_eq!(Stat::default().to_bytes().len(), 68);
}

#[test]
fn a_handshake_has_the_read_only_byte_only_if_asked() {
    let response =
        |read_only| ConnectResponse { read_only, ..ConnectResponse::default() }.to_bytes();
    assert_eq!(response(None).len(), 36);
    assert_eq!(response(Some(false)).len(), 37);
}

#[test]
fn a_claimed_length_allocates_nothing() {
    assert_eq!(Vec::<Acl>::from_bytes(&i32::MAX.to_bytes()), Err(Malformed));
    assert_eq!(Option::<&[u8]>::from_bytes(&(-2).to_bytes()), Err(Malformed));
}

#[test]
fn an_envelope_yields_its_number_and_leaves_the_write_undecoded() {
    let numbered = Numbered { number: 7, acknowledged: 5 };
    let header = (OpCode::NUMBERED, numbered).to_bytes();
    let close = Write::CloseSession(()).to_bytes();
    // Whatever follows the envelope is the write, even if it is empty or another envelope.
    for (write, opcode) in [
        (&close[..], Some(OpCode::CLOSE_SESSION)),
        (&header[..], Some(OpCode::NUMBERED)),
        (&[][..], None),
    ] {
        let request = [&header, write].concat();
        let envelope = Envelope::open(&request).unwrap();
        assert_eq!(envelope, Envelope { numbered: Some(numbered), write });
        assert_eq!(envelope.opcode(), opcode);
    }
}

#[test]
fn a_request_without_an_envelope_is_passed_on_whole() {
    let close = Write::CloseSession(()).to_bytes();
    for write in [&close[..], &close[..3], &[]] {
        assert_eq!(Envelope::open(write), Ok(Envelope { numbered: None, write }));
    }
}

#[test]
fn an_envelope_that_is_cut_short_is_malformed() {
    let header = (OpCode::NUMBERED, Numbered { number: 1, acknowledged: 0 }).to_bytes();
    for length in size_of::<OpCode>()..header.len() {
        assert_eq!(Envelope::open(&header[..length]), Err(Malformed));
    }
}

#[test]
fn multis_do_not_nest() {
    let inner = Write::Multi(Multi(Vec::new()));
    assert_eq!(Write::from_bytes(&Write::Multi(Multi(vec![inner])).to_bytes()), Err(Malformed));
}

#[test]
fn paths_follow_zookeepers_rules() {
    for good in ["/", "/a", "/a b/é", "/.a/..b/..."] {
        assert_eq!(path::validate(good), Ok(()), "{good}");
    }
    for (bad, cause) in [
        ("", PathError::NotAbsolute),
        ("a", PathError::NotAbsolute),
        ("/a/", PathError::EmptySegment),
        ("//", PathError::EmptySegment),
        ("/a/./b", PathError::RelativeSegment),
        ("/\u{9b}", PathError::BannedCharacter('\u{9b}')),
        ("/\u{1f40e}", PathError::BannedCharacter('\u{1f40e}')),
        (&"/a".repeat(path::MAX_DEPTH + 1), PathError::TooDeep),
        (&format!("/{}", "a".repeat(path::MAX_BYTES)), PathError::TooLong),
    ] {
        assert_eq!(path::validate(bad), Err(cause));
    }
}

#[test]
fn a_contender_is_any_name_that_ends_in_ten_digits() {
    let parse =
        |name: &str| Contender::parse(name.as_bytes()).map(|found| (found.number, found.shared));
    assert_eq!(parse("_c_x-lock-0000000042"), Some((42, false)));
    assert_eq!(parse("_c_x-__READ__0000000007"), Some((7, true)));
    assert_eq!(parse("ab__rlock__9999999999"), Some((9_999_999_999, true)));
    assert_eq!(parse("lock-000000042"), None);
}
