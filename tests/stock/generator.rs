//! Seeded random requests. They fall on only a few paths, so that they often meet.
//!
//! A value that occurs several times in a list of choices is that much more likely.

use std::borrow::Cow;

use paddock_proto::request::*;
use paddock_proto::{Acl, Identity, Permissions};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::DIGEST_OF_U_P;

pub const SESSIONS: usize = 3;

/// This session sets only persistent watches, and the others set only one-time watches.
const PERSISTENT_WATCHER: usize = SESSIONS - 1;

const VALID_PATHS: [&str; 9] =
    ["/a", "/a", "/b", "/a/x", "/a/y", "/b/x", "/a/x/é", "/a0000000002", "/a/x0000000000"];
const ODD_PATHS: [&str; 7] = ["/a/", "//a", "/a/.", "/a/../b", "/a/\u{1}", "/a\0", "/a/\u{1f40e}"];

const HOUR_MS: i64 = 3_600_000;

#[derive(Debug)]
pub enum Request {
    Write(Write<'static>),
    Read(Read<'static>),
    /// Adds a `digest` identity, from `user:password`.
    Login(&'static str),
}

/// Whether a write is a request of its own or a step of a multi.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    Alone,
    InMulti,
}

pub struct Generator {
    pub rng: SmallRng,
    /// Every request's path lies below this one.
    pub root: String,
    /// Whether an ACL may make a znode unreadable. If so, no `exists` is generated.
    pub may_hide_znodes: bool,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: SmallRng::seed_from_u64(seed),
            root: format!("/{seed}"),
            may_hide_znodes: false,
        }
    }

    /// The index of the session that sends the next request.
    pub fn session(&mut self) -> usize {
        self.rng.random_range(0..SESSIONS)
    }

    pub fn request(&mut self, session: usize) -> Request {
        match self.rng.random_range(0..100) {
            0 => Request::Write(Write::CloseSession(())),
            1..=3 => Request::Login(self.pick(&["u:p", "u:wrong"])),
            4..=14 => {
                let length = self.rng.random_range(0..4);
                let steps = (0..length).map(|_| self.write(Placement::InMulti)).collect();
                Request::Write(Write::Multi(Multi(steps)))
            }
            15..=54 => Request::Write(self.write(Placement::Alone)),
            _ => Request::Read(self.read(session)),
        }
    }

    pub fn write(&mut self, placement: Placement) -> Write<'static> {
        let path = self.path();
        let version = self.pick(&[ANY_VERSION, ANY_VERSION, ANY_VERSION, 0, 1, 2]);
        let data = self.pick(&[None, Some(&b""[..]), Some(b"one"), Some(b"another")]);
        // Flags 0 to 3 are persistent and ephemeral, plain and sequential. The rest need another
        // opcode.
        let flags = self.argument(placement, &[0, 0, 0, 0, 0, 0, 1, 1, 2, 3], &[4, 5, 9]);
        let node = Create { path: path.clone(), data, acl: self.acl(), flags: CreateFlags(flags) };

        match self.rng.random_range(0..14) {
            0 | 1 if placement == Placement::InMulti => Write::Check(Versioned { path, version }),
            0 => Write::Create2(node),
            1 => Write::SetAcl(SetAcl { path, acl: node.acl, version }),
            2 => Write::CreateContainer(Create { flags: CreateFlags::CONTAINER, ..node }),
            3 => {
                // Flags 5 and 6 are those of a TTL znode, plain and sequential.
                let flags = CreateFlags(self.argument(placement, &[5, 5, 6], &[0]));
                let ttl_ms = self.argument(placement, &[HOUR_MS; 3], &[0]);
                Write::CreateTtl(CreateTtl { node: Create { flags, ..node }, ttl_ms })
            }
            4..=7 => Write::Create(node),
            8..=10 => Write::Delete(Versioned { path, version }),
            _ => Write::SetData(SetData { path, data, version }),
        }
    }

    fn read(&mut self, session: usize) -> Read<'static> {
        let path = self.path();
        let is_persistent = session == PERSISTENT_WATCHER;
        let lookup = Lookup { path: path.clone(), watch: !is_persistent && self.rng.random() };
        let watch_type = if is_persistent {
            WatchType::Any
        } else {
            self.pick(&[WatchType::Data, WatchType::Children, WatchType::Any])
        };

        match self.rng.random_range(0..14) {
            0 | 1 if !self.may_hide_znodes => Read::Exists(lookup),
            2 => Read::GetChildren(lookup),
            3 => Read::GetChildren2(lookup),
            4 => Read::GetAcl(path),
            5 => Read::GetEphemerals(path),
            6 => Read::GetAllChildrenNumber(path),
            7 => Read::WhoAmI(()),
            8 => Read::MultiRead(MultiRead(vec![
                Read::GetData(lookup),
                Read::GetChildren(Lookup { path: self.path(), watch: true }),
            ])),
            9 | 10 => Read::RemoveWatches(SelectWatches { path, watch_type }),
            11 | 12 if is_persistent => {
                // The path decides the mode, so that no path gets watches of both modes.
                let mode =
                    if path.ends_with("/a") { WatchMode::Recursive } else { WatchMode::Persistent };
                Read::AddWatch(AddWatch { path, mode })
            }
            _ => Read::GetData(lookup),
        }
    }

    fn path(&mut self) -> Cow<'static, str> {
        let is_odd = self.rng.random_ratio(1, 15);
        let tail = if is_odd { self.pick(&ODD_PATHS) } else { self.pick(&VALID_PATHS) };
        format!("{}{tail}", self.root).into()
    }

    fn acl(&mut self) -> Vec<Acl> {
        let entry =
            |permissions, scheme, id| Acl { permissions, identity: Identity::new(scheme, id) };
        let some = Permissions(self.rng.random_range(0..=Permissions::ALL.0));
        let some_and_admin = Permissions(some.0 | Permissions::ADMIN.0);

        let mut acl = match self.rng.random_range(0..24) {
            0 => return Vec::new(),
            1 => vec![entry(some, "auth", ""), Acl::anyone(Permissions::ADMIN)],
            2 => vec![entry(Permissions::ALL, "digest", DIGEST_OF_U_P)],
            3 => vec![
                entry(some_and_admin, "ip", self.pick(&["127.0.0.1", "127.0.0.0/8"])),
                entry(Permissions::ALL, "ip", "10.0.0.0/8"),
            ],
            4 => {
                let scheme = self.pick(&["world", "digest", "ip", "other"]);
                vec![entry(Permissions::ALL, scheme, "nonsense")]
            }
            5 => vec![Acl::anyone(some_and_admin); 2],
            _ => Acl::open(),
        };
        if !self.may_hide_znodes {
            acl.push(Acl::anyone(Permissions::READ));
        }
        acl
    }

    /// Picks an argument that is valid or, outside a multi, perhaps one that is not.
    fn argument<T: Clone>(&mut self, placement: Placement, valid: &[T], invalid: &[T]) -> T {
        match placement {
            Placement::Alone => self.pick(&[valid, invalid].concat()),
            Placement::InMulti => self.pick(valid),
        }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }
}
