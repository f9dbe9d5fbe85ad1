//! Runs the stories in `state/stories/`. A story lists commands, and the output that they must
//! give.
//!
//! A line reads `connection: command arguments`. Each command that is applied takes one zxid, shown
//! as `@zxid`, and one second. Its watch events follow in brackets. To record new output, run the
//! test with `UPDATE_GOLDENFILES=1`, and then read the difference.
//!
//! | commands | what they do |
//! |---|---|
//! | `open`, `resume`, `login`, `expire` | act on a session |
//! | `create`, `set`, `delete`, ... | apply the write that [`Line::write`] makes, numbered by `number=` |
//! | `multi`, `commit` | apply the writes between them as one multi |
//! | `reap`, `reap_ttl` | reap containers or TTL znodes |
//! | `get`, `ls`, `stat`, ... | look at a znode, as [`show::node`] does |
//! | `counts` | shows the locks' counts since the block began |
//! | `version`, `preset` | set the cluster version or a znode's counters, without taking a zxid |

mod line;
mod show;

use std::collections::BTreeMap;
use std::error::Error;

use goldenscript::Context;
use paddock_proto::request::{Multi, Numbered, Write};
use paddock_proto::{Decode, Encode, ErrorCode, Identity, OpCode, Password, Zxid};

use super::{Arrival, Caller, ClusterVersion, Command, Loader, Outcome, State, Tree, Verdict, acl};
use crate::encoding;
use line::Line;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const DEFAULT_TIMEOUT_MS: u32 = 10_000;

#[test]
fn every_story_gives_its_recorded_output() -> Result<()> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/state/stories");
    let stories = std::fs::read_dir(folder)?.collect::<std::io::Result<Vec<_>>>()?;
    assert!(!stories.is_empty());
    for story in stories {
        goldenscript::run(&mut Runner::new(), story.path())?;
    }
    Ok(())
}

struct Runner {
    state: State,
    /// The story's connections, by name.
    callers: BTreeMap<String, Caller>,
    /// The steps so far, between `multi` and `commit`.
    steps: Option<Vec<Write<'static>>>,
}

impl goldenscript::Runner for Runner {
    type Command = goldenscript::Command;

    fn run(&mut self, command: &Self::Command, context: &Context) -> Result<String> {
        let line = Line(command);
        let connection = context.prefix.as_deref().unwrap_or_default();
        if let Some(command) = self.command(connection, &line)? {
            return self.apply(connection, &command, None);
        }
        if let Some(write) = line.write() {
            let Some(steps) = &mut self.steps else { return self.write(connection, &line, &write) };
            steps.push(write);
            return Ok(String::new());
        }
        match line.name() {
            "multi" => self.steps = Some(Vec::new()),
            "commit" => {
                let steps = self.steps.take().ok_or("no multi")?;
                return self.write(connection, &line, &Write::Multi(Multi(steps)));
            }
            "version" => self.state.version = ClusterVersion(line.subject().parse()?),
            "counts" => {
                let waiters = self.state.lock_waiters();
                return Ok(format!("{:?}, {waiters} waiting", self.state.lock_counts()));
            }
            "preset" => self.preset(&line)?,
            _ => return self.inspect(&line),
        }
        Ok(String::new())
    }

    /// After each block the story goes on from a snapshot, so whatever it shows must survive one.
    fn end_block(&mut self, _: &goldenscript::Block) -> Result<String> {
        let mut snapshot = self.state.snapshot();
        let mut loader = Loader::default();
        for record in snapshot.records() {
            loader.add(encoding::decode(&encoding::encode(&record))?)?;
        }
        let loaded = loader.finish()?;
        assert_eq!(loaded.snapshot().state_hash(), snapshot.state_hash());
        assert_same_indexes(self.state.tree(), loaded.tree());
        self.state = loaded;
        Ok(String::new())
    }
}

impl Runner {
    /// A story runs under the latest rules, until a line `version N` puts it under others.
    fn new() -> Self {
        let state = State { version: ClusterVersion::LATEST, ..State::default() };
        Self { state, callers: BTreeMap::new(), steps: None }
    }

    fn caller(&self, connection: &str) -> Result<Caller> {
        Ok(*self.callers.get(connection).ok_or("no such connection")?)
    }

    /// The command that the line asks for, if that is any command but a write.
    fn command(&self, connection: &str, line: &Line) -> Result<Option<Command<'static>>> {
        let address = format!("10.0.0.{}", line.value("host").unwrap_or(1));
        let arrival = Arrival { server: 1, identities: vec![Identity::new("ip", address)] };
        let timeout_ms = line.value("timeout").unwrap_or(DEFAULT_TIMEOUT_MS);
        Ok(Some(match line.name() {
            "open" => Command::OpenSession {
                ticket: 0,
                timeout_ms,
                arrival,
                password: Password::default(),
            },
            "resume" => {
                let previous = self.caller(line.subject())?;
                Command::ResumeSession { ticket: 0, timeout_ms, arrival, previous }
            }
            "login" => Command::Authenticate {
                caller: self.caller(connection)?,
                identity: acl::digest_identity(line.subject().as_bytes()).ok_or("no identity")?,
                is_super: line.word(1) == Some("super"),
            },
            "expire" => Command::ExpireSession(self.caller(connection)?.session),
            "reap" => Command::ReapContainers {
                emptied_by: Zxid(line.value("emptied_by").ok_or("no zxid")?),
            },
            "reap_ttl" => {
                Command::ReapTtlNodes { due_by_ms: line.value("due_by").ok_or("no time")? }
            }
            _ => return Ok(None),
        }))
    }

    fn write(&mut self, connection: &str, line: &Line, write: &Write) -> Result<String> {
        let mut request = Vec::new();
        if let Some(number) = line.value("number") {
            let acknowledged = line.value("acknowledged").unwrap_or(0);
            (OpCode::NUMBERED, Numbered { number, acknowledged }).encode(&mut request);
        }
        write.encode(&mut request);
        let command = Command::Write { caller: self.caller(connection)?, request: &request };
        self.apply(connection, &command, Some(write))
    }

    /// Applies a command, and shows its outcome. `write` is the write inside it, if there is one.
    fn apply(
        &mut self,
        connection: &str,
        command: &Command,
        write: Option<&Write>,
    ) -> Result<String> {
        // The first zxid follows the clock, so starting at time zero makes it 1.
        let time_ms = match self.state.zxid() {
            Zxid(0) => 0,
            Zxid(last) => (last as i64 + 1) * 1000,
        };
        let mut outcome = Outcome::default();
        self.state.apply(command, time_ms, &mut outcome);

        let verdict = match outcome.verdict {
            Verdict::Attached(caller) => {
                self.callers.insert(connection.into(), caller);
                let timeout = self.state.session(caller.session).ok_or("no session")?.timeout();
                format!("session {}, timeout {timeout:?}", caller.session.0)
            }
            Verdict::Answered => {
                let mut reply = outcome.answer_bytes();
                match (ErrorCode::check(i32::decode(&mut reply)?), write) {
                    (Ok(()), Some(write)) => show::reply(write, reply)?,
                    (Ok(()), None) => "ok".into(),
                    (Err(code), _) => format!("{code:?}"),
                }
            }
            Verdict::Ended(_) => "ended".into(),
            Verdict::Done => "reaped".into(),
            Verdict::Void | Verdict::OutsideWindow => "void".into(),
        };
        let output = format!("@{} {verdict}", self.state.zxid().0);

        let mut changes = Vec::new();
        outcome.for_each_change(&mut String::new(), |change| {
            changes.push(format!("{:?} {}", change.kind, change.path));
        });
        Ok(if changes.is_empty() { output } else { format!("{output} [{}]", changes.join(", ")) })
    }

    /// Sets a znode's counters to values that would take billions of writes to reach.
    fn preset(&mut self, line: &Line) -> Result<()> {
        let id = self.state.tree.find(line.subject()).ok_or("no node")?;
        self.state.tree.update(id, |node| {
            if let Some(version) = line.value("version") {
                node.meta.version = version;
            }
            if let Some(created) = line.value("created") {
                node.meta.children_created = created;
            }
        });
        Ok(())
    }

    fn inspect(&self, line: &Line) -> Result<String> {
        let tree = self.state.tree();
        let Some(id) = tree.find(line.subject()) else { return Ok("no node".into()) };
        show::node(line, tree, id).ok_or_else(|| format!("unknown command {}", line.name()).into())
    }
}

/// The indexes that were kept up through every change must equal those that are rebuilt on load.
fn assert_same_indexes(kept: &Tree, rebuilt: &Tree) {
    assert_eq!(kept.node_count(), rebuilt.node_count());
    assert_eq!(kept.approximate_bytes(), rebuilt.approximate_bytes());
    assert_eq!(Vec::from_iter(kept.expiring()), Vec::from_iter(rebuilt.expiring()));
    assert_eq!(Vec::from_iter(kept.empty_containers()), Vec::from_iter(rebuilt.empty_containers()));
    for (id, _) in kept.pages().iter() {
        assert_eq!(kept.descendant_count(id), rebuilt.descendant_count(id), "{}", kept.path(id));
    }
}
