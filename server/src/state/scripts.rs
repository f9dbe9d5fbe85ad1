//! Runs the stories in `stories/`: commands, and the output that they must give.
//!
//! A line is `session: command arguments`. Each command takes one zxid and one second. To record new
//! output, run with `UPDATE_GOLDENFILES=1`, and read the difference.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write as _;

use goldenscript::{Argument, Context};
use paddock_proto::reply::{MultiReply, Written};
use paddock_proto::request::{
    Add, Contend, Create, CreateFlags, CreateTtl, CreateWithParents, Multi, Numbered, Owned,
    SetAcl, SetData, Versioned, Write,
};
use paddock_proto::{
    Acl, Decode, Encode, ErrorCode, Identity, OpCode, Password, Permissions, Stat, Zxid,
};

use super::{Caller, ClusterVersion, Command, Loader, Outcome, State, Verdict, acl};
use crate::encoding;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[test]
fn stories() -> Result<()> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/state/stories");
    let stories = std::fs::read_dir(folder)?.collect::<std::io::Result<Vec<_>>>()?;
    assert!(!stories.is_empty());
    Ok(stories
        .iter()
        .try_for_each(|story| goldenscript::run(&mut Stage::default(), story.path()))?)
}

struct Stage {
    state: State,
    callers: BTreeMap<String, Caller>,
    /// The steps since `multi`, until `commit`.
    steps: Option<Vec<Write<'static>>>,
}

/// A story runs under the latest rules, until a line `version N` puts it under others.
impl Default for Stage {
    fn default() -> Self {
        let state = State { version: ClusterVersion::LATEST, ..State::default() };
        Self { state, callers: BTreeMap::new(), steps: None }
    }
}

struct Line<'a>(&'a goldenscript::Command);

impl Line<'_> {
    fn word(&self, index: usize) -> Option<&'static str> {
        let mut words = self.0.args.iter().filter_map(|argument| match argument {
            Argument::Positional(word) => Some(word),
            _ => None,
        });
        words.nth(index).map(|word| &*word.clone().leak())
    }

    fn path(&self) -> &'static str {
        self.word(0).unwrap_or_default()
    }

    fn value<T: std::str::FromStr<Err: std::fmt::Debug>>(&self, key: &str) -> Option<T> {
        self.0.consume_args().take_key(key).map(|value| value.parse().expect(key))
    }

    fn data(&self) -> Option<&'static [u8]> {
        self.value::<String>("data").map(|data| data.leak().as_bytes())
    }

    /// Reads `acl="scheme:id:permissions ..."`.
    fn acl(&self) -> Vec<Acl> {
        let entry = |text: &str| {
            let (scheme, rest) = text.split_once(':').expect("a scheme");
            let (id, bits) = rest.rsplit_once(':').expect("permissions");
            Acl {
                permissions: Permissions(bits.parse().expect("a number")),
                identity: Identity::new(scheme, id),
            }
        };
        self.value::<String>("acl")
            .map_or_else(Acl::open, |acl| acl.split_whitespace().map(entry).collect())
    }

    fn write(&self) -> Option<Write<'static>> {
        let (path, version) = (self.path().into(), self.value("version").unwrap_or(-1));
        let flags = CreateFlags(match (self.word(1), self.word(2)) {
            (Some("ephemeral"), Some("sequential")) => 3,
            (Some("ephemeral"), _) => 1,
            (Some("sequential"), _) => 2,
            (Some("container"), _) => 4,
            _ => self.value("flags").unwrap_or(0),
        });
        let node = Create { path: self.path().into(), data: self.data(), acl: self.acl(), flags };
        Some(match self.0.name.as_str() {
            "create" => Write::Create(node),
            "create_ttl" => Write::CreateTtl(CreateTtl { node, ttl_ms: self.value("ttl")? }),
            "create_container" => Write::CreateContainer(node),
            "create_with_parents" => Write::CreateWithParents(CreateWithParents {
                node,
                containers: self.value("containers").unwrap_or(false),
            }),
            "contend" => {
                Write::Contend(Contend { node, permits: self.value("permits").unwrap_or(1) })
            }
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
}

impl goldenscript::Runner for Stage {
    type Command = goldenscript::Command;

    fn run(&mut self, command: &Self::Command, context: &Context) -> Result<String> {
        let (line, name) = (Line(command), context.prefix.clone().unwrap_or_default());
        let caller = |name: &str| self.callers.get(name).copied().ok_or("no such session");
        let address = format!("10.0.0.{}", line.value("host").unwrap_or(1));
        let identities = vec![paddock_proto::Identity::new("ip", address)];
        let (ticket, arrival) = (0, super::Arrival { server: 1, identities });
        let timeout_ms = line.value("timeout").unwrap_or(10_000);
        let command = match command.name.as_str() {
            "open" => {
                Command::OpenSession { ticket, timeout_ms, arrival, password: Password::default() }
            }
            "resume" => Command::ResumeSession {
                ticket,
                timeout_ms,
                arrival,
                previous: caller(line.path())?,
            },
            "expire" => Command::ExpireSession(caller(&name)?.session),
            "sweep" => Command::SweepContainers {
                emptied_by: Zxid(line.value("emptied_by").ok_or("no zxid")?),
            },
            "sweep_ttl" => {
                Command::SweepTtlNodes { due_by_ms: line.value("due_by").ok_or("no time")? }
            }
            "login" => {
                let identity = acl::digest_identity(line.path().as_bytes()).ok_or("no identity")?;
                Command::Authenticate {
                    caller: caller(&name)?,
                    identity,
                    is_super: line.word(1) == Some("super"),
                }
            }
            "version" => {
                self.state.version = ClusterVersion(line.path().parse()?);
                return Ok(String::new());
            }
            "multi" => {
                self.steps = Some(Vec::new());
                return Ok(String::new());
            }
            "commit" => {
                let (caller, steps) = (caller(&name)?, self.steps.take().ok_or("no multi")?);
                return self.write(&name, caller, &line, &Write::Multi(Multi(steps)));
            }
            _ => match (line.write(), &mut self.steps) {
                (Some(step), Some(steps)) => {
                    steps.push(step);
                    return Ok(String::new());
                }
                (Some(write), None) => return self.write(&name, caller(&name)?, &line, &write),
                (None, _) => return self.inspect(&line),
            },
        };
        self.apply(&name, &command, |_| Ok("ok".into()))
    }

    /// Every story goes on from a snapshot after each block, so what it shows must survive one.
    fn end_block(&mut self, _: &goldenscript::Block) -> Result<String> {
        let (mut image, mut loader) = (self.state.image(), Loader::default());
        for record in image.records() {
            loader.add(encoding::decode(&encoding::encode(&record))?)?;
        }
        let loaded = loader.finish()?;
        assert_eq!(loaded.image().digest(), image.digest());
        let totals = |state: &State| {
            let tree = state.tree();
            (
                tree.node_count(),
                tree.approximate_bytes(),
                Vec::from_iter(tree.pages().iter().map(|(id, _)| tree.descendant_count(id))),
                tree.expiring().collect::<Vec<_>>(),
                tree.empty_containers().collect::<Vec<_>>(),
            )
        };
        assert_eq!(totals(&loaded), totals(&self.state), "the indexes differ from rebuilt ones");
        self.state = loaded;
        Ok(String::new())
    }
}

impl Stage {
    fn write(&mut self, name: &str, caller: Caller, line: &Line, write: &Write) -> Result<String> {
        let mut request = Vec::new();
        if let Some(number) = line.value("number") {
            let acknowledged = line.value("acknowledged").unwrap_or(0);
            (OpCode::NUMBERED, Numbered { number, acknowledged }).encode(&mut request);
        }
        write.encode(&mut request);
        self.apply(name, &Command::Write { caller, request: &request }, |body| {
            Ok(match write {
                Write::Multi(_) => match MultiReply::from_bytes(body)? {
                    MultiReply::Committed(results) => {
                        format!(
                            "committed({})",
                            results.iter().map(describe).collect::<Vec<_>>().join(", ")
                        )
                    }
                    MultiReply::Aborted { failed, code, .. } => {
                        format!("step {failed} failed: {code:?}")
                    }
                },
                Write::SetData(_) | Write::SetAcl(_) => {
                    describe(&Written::Updated(Stat::from_bytes(body)?))
                }
                Write::Add(_) => describe(&Written::Sum(i64::from_bytes(body)?)),
                Write::Delete(_) => "ok".into(),
                _ => String::from_bytes(body)?,
            })
        })
    }

    fn apply(
        &mut self,
        name: &str,
        command: &Command,
        show: impl Fn(&[u8]) -> Result<String>,
    ) -> Result<String> {
        let mut outcome = Outcome::default();
        let zxid = self.state.zxid().0;
        self.state.apply(
            command,
            if zxid == 0 { 0 } else { (zxid as i64 + 1) * 1000 },
            &mut outcome,
        );
        let mut output = format!("@{} ", self.state.zxid().0);
        match outcome.verdict {
            Verdict::Attached(caller) => {
                self.callers.insert(name.into(), caller);
                let timeout = self.state.session(caller.session).ok_or("no session")?.timeout();
                write!(output, "session {}, timeout {timeout:?}", caller.session.0)?;
            }
            Verdict::Answered => {
                let mut answer = outcome.answer_bytes();
                output += &match ErrorCode::check(i32::decode(&mut answer)?) {
                    Ok(()) => show(answer)?,
                    Err(code) => format!("{code:?}"),
                };
            }
            Verdict::Ended(_) => output += "ended",
            Verdict::Tended => output += "swept",
            Verdict::Void | Verdict::OutsideWindow => output += "void",
        }
        let mut changes = Vec::new();
        outcome.for_each_change(&mut String::new(), |change| {
            changes.push(format!("{:?} {}", change.kind, change.path));
        });
        Ok(if changes.is_empty() { output } else { format!("{output} [{}]", changes.join(", ")) })
    }

    fn inspect(&mut self, line: &Line) -> Result<String> {
        let tree = &mut self.state.tree;
        let Some(id) = tree.find(line.path()) else { return Ok("no node".into()) };
        let mut children: Vec<_> =
            tree.children(id).map(|child| (tree.path(child), child)).collect();
        children.sort();
        Ok(match line.0.name.as_str() {
            "get" => format!("{:?}", tree[id].data().map(String::from_utf8_lossy)),
            "ls" => format!("{:?}", children.iter().map(|(path, _)| path).collect::<Vec<_>>()),
            "acl" => {
                let entry = |Acl { permissions, identity }: &Acl| {
                    format!("{}:{}:{}", identity.scheme, identity.id, permissions.0)
                };
                tree[id].acl.entries().iter().map(entry).collect::<Vec<_>>().join(" ")
            }
            "stat" => format!("{:?}", tree.stat(id))
                .replace(['(', ')'], "")
                .replace("Stat ", "")
                .replace("Zxid", "")
                .replace("SessionId", ""),
            "kind" => format!("{:?}", tree[id].meta.kind),
            "count" => tree.descendant_count(id).to_string(),
            "turns" => {
                children
                    .retain(|(_, child)| tree.has_turn(*child, line.value("permits").unwrap_or(1)));
                format!("{:?}", children.iter().map(|(path, _)| path).collect::<Vec<_>>())
            }
            "preset" => {
                tree.update(id, |node| {
                    node.meta.version = line.value("version").unwrap_or(node.meta.version);
                    node.meta.children_created =
                        line.value("created").unwrap_or(node.meta.children_created);
                });
                String::new()
            }
            other => return Err(format!("unknown command {other}").into()),
        })
    }
}

fn describe(written: &Written) -> String {
    match written {
        Written::Created(path) | Written::CreatedWithStat(path, _) => path.to_string(),
        Written::Updated(stat) => format!("version {} aversion {}", stat.version, stat.aversion),
        Written::Sum(sum) => format!("sum {sum}"),
        Written::Deleted | Written::Checked => "ok".into(),
    }
}
