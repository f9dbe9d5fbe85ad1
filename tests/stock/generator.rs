//! Seeded random requests on a few paths, so that they often meet.

use paddock_proto::request::*;
use paddock_proto::{Acl, Identity, Permissions};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

pub const SESSIONS: usize = 3;

#[derive(Debug)]
pub enum Request {
    Write(Write<'static>),
    Read(Read<'static>),
    Login(&'static str),
}

pub struct Generator {
    pub rng: SmallRng,
    pub root: String,
    /// Whether nodes may be made unreadable, in which case there is no `exists`.
    pub hides: bool,
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }

    fn path(&mut self) -> std::borrow::Cow<'static, str> {
        let usual =
            ["/a", "/a", "/b", "/a/x", "/a/y", "/b/x", "/a/x/é", "/a0000000002", "/a/x0000000000"];
        let odd = ["/a/", "//a", "/a/.", "/a/../b", "/a/\u{1}", "/a\0", "/a/\u{1f40e}"];
        let tail = if self.rng.random_ratio(1, 15) { self.pick(&odd) } else { self.pick(&usual) };
        format!("{}{tail}", self.root).into()
    }

    fn acl(&mut self) -> Vec<Acl> {
        let entry = |bits, scheme, id| Acl {
            permissions: Permissions(bits),
            identity: Identity::new(scheme, id),
        };
        let bits = self.rng.random_range(0..32);
        let mut acl = match self.rng.random_range(0..24) {
            0 => return Vec::new(),
            1 => vec![entry(bits, "auth", ""), entry(16, "world", "anyone")],
            2 => vec![entry(31, "digest", "u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ=")],
            3 => vec![
                entry(bits | 16, "ip", self.pick(&["127.0.0.1", "127.0.0.0/8"])),
                entry(31, "ip", "10.0.0.0/8"),
            ],
            4 => vec![entry(31, self.pick(&["world", "digest", "ip", "other"]), "nonsense")],
            5 => vec![entry(bits | 16, "world", "anyone"); 2],
            _ => Acl::open(),
        };
        acl.extend((!self.hides).then(|| Acl::anyone(Permissions::READ)));
        acl
    }

    pub fn step(&mut self, is_in_multi: bool) -> Write<'static> {
        let (path, version) = (self.path(), self.pick(&[-1, -1, -1, 0, 1, 2]));
        let data = self.pick(&[None, Some(&b""[..]), Some(b"one"), Some(b"another")]);
        let misfit = |flags: &'static [i32]| if is_in_multi { &[][..] } else { flags };
        let flags = [&[0, 0, 0, 0, 0, 0, 1, 1, 2, 3], misfit(&[4, 5, 9])].concat();
        let flags = CreateFlags(self.pick(&flags));
        let node = Create { path: path.clone(), data, acl: self.acl(), flags };
        match self.rng.random_range(0..14) {
            0 if !is_in_multi => Write::Create2(node),
            1 if !is_in_multi => Write::SetAcl(SetAcl { path, acl: node.acl, version }),
            0 | 1 => Write::Check(Versioned { path, version }),
            2 => Write::CreateContainer(Create { flags: CreateFlags::CONTAINER, ..node }),
            3 => {
                let node = Create {
                    flags: CreateFlags(self.pick(&[&[5, 5, 6], misfit(&[0])].concat())),
                    ..node
                };
                Write::CreateTtl(CreateTtl {
                    node,
                    ttl_ms: self.pick(&[&[3_600_000; 3], misfit(&[0])].concat()).into(),
                })
            }
            4..=7 => Write::Create(node),
            8..=10 => Write::Delete(Versioned { path, version }),
            _ => Write::SetData(SetData { path, data, version }),
        }
    }

    /// The last session has only persistent watches, of one mode for each path.
    fn read(&mut self, session: usize) -> Read<'static> {
        let (path, is_persistent) = (self.path(), session == SESSIONS - 1);
        let lookup = Lookup { path: path.clone(), watch: !is_persistent && self.rng.random() };
        let watch_type = if is_persistent {
            WatchType::Any
        } else {
            self.pick(&[WatchType::Data, WatchType::Children, WatchType::Any])
        };
        match self.rng.random_range(0..14) {
            0 | 1 if !self.hides => Read::Exists(lookup),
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
                let mode =
                    if path.ends_with("/a") { WatchMode::Recursive } else { WatchMode::Persistent };
                Read::AddWatch(AddWatch { path, mode })
            }
            _ => Read::GetData(lookup),
        }
    }

    pub fn request(&mut self, session: usize) -> Request {
        match self.rng.random_range(0..100) {
            0 => Request::Write(Write::CloseSession(())),
            1..=3 => Request::Login(self.pick(&["u:p", "u:wrong"])),
            4..=14 => Request::Write(Write::Multi(Multi(
                (0..self.rng.random_range(0..4)).map(|_| self.step(true)).collect(),
            ))),
            15..=54 => Request::Write(self.step(false)),
            _ => Request::Read(self.read(session)),
        }
    }
}
