//! Reads the arguments on one line of a story.
//!
//! Strings are leaked, so that a write can outlive its line as a step of a multi.

use std::fmt::Debug;
use std::str::FromStr;

use goldenscript::Argument;
use paddock_proto::lock_names::UNFAIR_MARKER;
use paddock_proto::request::{
    ANY_VERSION, Add, Contend, ContendUnfair, Create, CreateFlags, CreateTtl, CreateWithParents,
    DeclareWait, Owned, SetAcl, SetData, TakeJob, Versioned, Write,
};
use paddock_proto::{Acl, Identity, Permissions, Zxid};

pub struct Line<'a>(pub &'a goldenscript::Command);

impl Line<'_> {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The positional argument at `index`.
    pub fn word(&self, index: usize) -> Option<&'static str> {
        let mut words = self.0.args.iter().filter_map(|argument| match argument {
            Argument::Positional(word) => Some(word),
            _ => None,
        });
        words.nth(index).map(|word| &*word.clone().leak())
    }

    /// The first positional argument, which is a path for most commands.
    pub fn subject(&self) -> &'static str {
        self.word(0).unwrap_or_default()
    }

    /// The value of the argument `key=value`.
    pub fn value<T: FromStr<Err: Debug>>(&self, key: &str) -> Option<T> {
        self.0.consume_args().take_key(key).map(|value| value.parse().expect(key))
    }

    /// The write that the line asks for, if it asks for one.
    pub fn write(&self) -> Option<Write<'static>> {
        let path = self.subject().into();
        let version = self.value("version").unwrap_or(ANY_VERSION);
        Some(match self.name() {
            "create" => Write::Create(self.node()),
            "create_ttl" => {
                Write::CreateTtl(CreateTtl { node: self.node(), ttl_ms: self.value("ttl")? })
            }
            "create_container" => Write::CreateContainer(self.node()),
            "create_with_parents" => Write::CreateWithParents(CreateWithParents {
                node: self.node(),
                containers: self.value("containers").unwrap_or(false),
            }),
            "contend" => Write::Contend(Contend {
                node: self.node(),
                permits: self.value("permits").unwrap_or(1),
            }),
            "contend_unfair" => {
                let data =
                    [UNFAIR_MARKER, &self.value::<String>("label").unwrap_or_default()].concat();
                let data = Some(data.leak().as_bytes());
                let node = Create { data, flags: CreateFlags::EPHEMERAL, ..self.node() };
                Write::ContendUnfair(ContendUnfair {
                    node,
                    tokens: self.value("tokens").unwrap_or(1),
                })
            }
            "declare" => {
                let mut nodes = (0..).map_while(|index| self.word(index)).map(|word| {
                    let (path, czxid) = word.rsplit_once('@').expect("a path, an @ and a czxid");
                    Owned { path: path.into(), czxid: Zxid(czxid.parse().expect("a czxid")) }
                });
                Write::DeclareWait(DeclareWait { waiter: nodes.next()?, holds: nodes.collect() })
            }
            "take_job" => Write::TakeJob(TakeJob { jobs: path, label: "".into(), acl: self.acl() }),
            "delete" => Write::Delete(Versioned { path, version }),
            "check" => Write::Check(Versioned { path, version }),
            "set" => Write::SetData(SetData { path, data: self.data(), version }),
            "add" => Write::Add(Add { path, delta: self.value("delta")? }),
            "set_acl" => Write::SetAcl(SetAcl { path, acl: self.acl(), version }),
            "fence" => Write::Fence(Owned { path, czxid: Zxid(self.value("czxid")?) }),
            "close" => Write::CloseSession(()),
            _ => return None,
        })
    }

    fn node(&self) -> Create<'static> {
        let flags = match (self.word(1), self.word(2)) {
            (Some("ephemeral"), Some("sequential")) => CreateFlags::EPHEMERAL_SEQUENTIAL,
            (Some("ephemeral"), _) => CreateFlags::EPHEMERAL,
            (Some("sequential"), _) => CreateFlags::SEQUENTIAL,
            (Some("container"), _) => CreateFlags::CONTAINER,
            _ => self.value("flags").map_or(CreateFlags::PERSISTENT, CreateFlags),
        };
        Create { path: self.subject().into(), data: self.data(), acl: self.acl(), flags }
    }

    fn data(&self) -> Option<&'static [u8]> {
        self.value::<String>("data").map(|data| data.leak().as_bytes())
    }

    /// Reads `acl="scheme:id:permissions ..."`. The default is the open ACL.
    fn acl(&self) -> Vec<Acl> {
        let entry = |text: &str| {
            let (scheme, rest) = text.split_once(':').expect("a scheme");
            let (id, bits) = rest.rsplit_once(':').expect("permissions");
            Acl {
                permissions: Permissions(bits.parse().expect("a number")),
                identity: Identity::new(scheme, id),
            }
        };
        match self.value::<String>("acl") {
            Some(entries) => entries.split_whitespace().map(entry).collect(),
            None => Acl::open(),
        }
    }
}
