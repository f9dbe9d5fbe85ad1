//! Runs the stories in `stories/`, which drive a [`Core`] through real frames with no cluster and
//! no clock. The story plays the callers, the server and the passing of time.
//!
//! A story starts at time zero, connected to a Paddock server, with a session timeout of 10 s.
//! After each command, the output shows every claim whose state has changed and every call that has
//! finished. To record new output, run with `UPDATE_GOLDENFILES=1`, and read the difference.
//!
//! | command | who does what |
//! |---|---|
//! | `a: claim [hands_off] [presence] [limit=S]` | a task asks for the znode `/a` |
//! | `a: join`, `a: ask [tokens=N]` | a task wants the unfair lock `/u`, and asks the cluster |
//! | `a: release [awaited]`, `a: renew`, `a: swap`, `a: time_left` | the task uses its guard |
//! | `a: token`, `a: busy`, `a: race` | the task reads its token, or uses its cohort |
//! | `x: write [guard=a]`, `x: read [local]`, `x: get_kind` | a caller makes a call about `/x` |
//! | `x: withdraw` | the caller stops waiting |
//! | `close` | the user closes the client |
//! | `send` | the connection sends what it can, and the output shows the frames |
//! | `reply [waiting \| has_turn \| gone \| aborted] [queued]` | the server answers the oldest frame |
//! | `a: turn`, `a: evict` | the server sends an event about `/a` |
//! | `pong sent=S` | the server answers a ping that was sent at second S |
//! | `disconnect`, `expire`, `reconnect [extensions=N]` | the driver loses or finds a server |
//! | `time S` | the clock reaches second S |
//! | `next_deadline` | the driver asks when it must next read the clock |
//! | `give_up_lease` | the lease is made to lapse early |

use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::fmt::Write as _;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use goldenscript::{Argument, Command, Context};
use paddock_platform::Moment;
use paddock_proto::reply::{MultiReply, ReplyHeader, Standing, Written};
use paddock_proto::request::{
    ANY_VERSION, Contend, ContendUnfair, Create, CreateFlags, Envelope, Lookup, Multi, Read,
    SetData, Write,
};
use paddock_proto::{
    Acl, Decode, Encode, ErrorCode, EventKind, Extensions, Notification, OpCode, Stat, Xid, Zxid,
};
use tokio::sync::watch;

use super::call::{Answer, Origin, Pending};
use super::claim::{ClaimId, ClaimOptions, ClaimState, HoldPolicy, LossReason, Release};
use super::cohorts::CohortKey;
use super::core::Core;
use super::effect::Effect;
use super::request::{Consistency, Request};
use super::settings::Negotiated;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TIMEOUT: Duration = Duration::from_secs(10);
const UNFAIR_LOCK: &str = "/u";
const SERVER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 2181);

#[test]
fn stories() -> Result<()> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/session/stories");
    let stories = std::fs::read_dir(folder)?.collect::<std::io::Result<Vec<_>>>()?;
    assert!(!stories.is_empty());
    for story in stories {
        goldenscript::run(&mut Story::new(), story.path())?;
    }
    Ok(())
}

struct Story {
    core: Core,
    claims: BTreeMap<String, NamedClaim>,
    calls: BTreeMap<String, Pending>,
    /// The frames that the server has been sent on this connection, and has not answered.
    unanswered: VecDeque<Vec<u8>>,
}

struct NamedClaim {
    id: ClaimId,
    state: watch::Receiver<ClaimState>,
    /// The state that the output last showed.
    shown: ClaimState,
}

impl goldenscript::Runner for Story {
    type Command = Command;

    fn run(&mut self, command: &Command, context: &Context) -> Result<String> {
        let mut output = match &context.prefix {
            Some(name) => self.run_named(name, command)?,
            None => self.run_unnamed(command)?,
        };
        for (name, claim) in &mut self.claims {
            let state = *claim.state.borrow();
            // A story's own release needs no mention.
            if state != claim.shown && state != ClaimState::Lost(LossReason::Released) {
                writeln!(output, "{name} is {state:?}")?;
                claim.shown = state;
            }
        }
        for (name, pending) in &mut self.calls {
            // A claim's own calls show in its state.
            if let Ok(result) = pending.result.try_recv()
                && !self.claims.contains_key(name)
            {
                writeln!(output, "{name} gets {}", describe_result(result))?;
            }
        }
        Ok(output)
    }
}

impl Story {
    fn new() -> Self {
        let negotiated = Negotiated {
            timeout: TIMEOUT,
            extensions: Extensions::LATEST,
            ..Negotiated::default()
        };
        let start = Moment::default();
        Self {
            core: Core::new(negotiated, SERVER, start, start),
            claims: BTreeMap::new(),
            calls: BTreeMap::new(),
            unanswered: VecDeque::new(),
        }
    }

    /// Runs a command that concerns one claim or one call.
    fn run_named(&mut self, name: &str, command: &Command) -> Result<String> {
        let path = &format!("/{name}");
        match command.name.as_str() {
            "claim" => self.claim(name, command)?,
            "join" => {
                let cohort = Some(CohortKey { path: UNFAIR_LOCK.into(), label: "".into() });
                let options = ClaimOptions::new(0, HoldPolicy::WarnIfLong);
                self.add_claim(name, ClaimOptions { hands_off: true, cohort, ..options });
            }
            "ask" => {
                let tokens = value(command, "tokens").map_or(Ok(1), |tokens| tokens.parse())?;
                let write =
                    Write::ContendUnfair(ContendUnfair { node: ephemeral(UNFAIR_LOCK), tokens });
                self.call(name, Request::write(&write), Effect::CreateClaim(self.claims[name].id));
            }
            "token" => {
                let znode = self.core.claims.znode(self.claims[name].id).ok_or("no znode")?;
                return Ok(format!("{}\n", znode.token));
            }
            "busy" | "race" => {
                let cohort = self.core.claims.cohort(self.claims[name].id).ok_or("no cohort")?;
                cohort.is_racing |= command.name == "race";
                return Ok(format!("busy: {}\n", cohort.is_busy()));
            }
            "release" => {
                // A task that drops its guard also drops its wait for the create.
                if let Some(mut create) = self.calls.remove(name) {
                    _ = self.core.calls.withdraw(&mut create);
                }
                let how =
                    if has_word(command, "awaited") { Release::Awaited } else { Release::Dropped };
                self.core.release(self.claims[name].id, how);
            }
            "renew" => self.core.claims.renew(self.claims[name].id),
            "swap" => {
                let id = self.claims[name].id;
                self.core.claims.begin_swap(id);
                let create = Write::Create2(ephemeral(&format!("{path}-new")));
                let request = Request::write(&Write::Multi(Multi(vec![create])));
                self.call(name, request, Effect::Swap(id));
            }
            "time_left" => {
                return Ok(format!("{:?}\n", self.core.claims.time_left(self.claims[name].id)));
            }
            "write" => {
                let set = SetData { path: path.into(), data: None, version: ANY_VERSION };
                let effect = match value(command, "guard") {
                    Some(claim) => Effect::Guarded(vec![self.claims[&claim].id]),
                    None => Effect::None,
                };
                self.call(name, Request::write(&Write::SetData(set)), effect);
            }
            "read" => {
                let is_local = has_word(command, "local");
                let consistency =
                    if is_local { Consistency::Local } else { Consistency::Linearizable };
                let read = Read::GetData(Lookup { path: path.into(), watch: false });
                self.call(name, Request::read(&read, consistency), Effect::None);
            }
            "get_kind" => {
                let request = Request::read(&Read::GetKind(path.into()), Consistency::Local);
                self.call(name, request, Effect::None);
            }
            "withdraw" => {
                let mut pending = self.calls.remove(name).ok_or("no such call")?;
                return Ok(describe_result(self.core.calls.withdraw(&mut pending)) + "\n");
            }
            "turn" => self.notify(EventKind::Turn, path)?,
            "evict" => self.notify(EventKind::Evicted, path)?,
            other => return Err(format!("unknown command {other}").into()),
        }
        Ok(String::new())
    }

    /// Runs a command that concerns the whole session.
    fn run_unnamed(&mut self, command: &Command) -> Result<String> {
        match command.name.as_str() {
            "send" => return self.send(),
            "reply" => self.reply(command)?,
            "pong" => self.core.extend_lease(second(&value(command, "sent").ok_or("sent when?")?)?),
            "time" => {
                let now = second(command.consume_args().next_pos().ok_or("what time?")?)?;
                self.core.advance_to(now);
            }
            "next_deadline" => {
                let deadline = self.core.claims.next_deadline();
                return Ok(format!("{:?}\n", deadline.map(|at| at.since(Moment::default()))));
            }
            "give_up_lease" => self.core.claims.give_up_lease(),
            "close" => self.core.begin_close(),
            "expire" => self.core.expired(),
            "disconnect" => {
                self.unanswered.clear();
                self.core.disconnected();
            }
            "reconnect" => {
                let extensions = match value(command, "extensions") {
                    Some(version) => Extensions(version.parse()?),
                    None => Extensions::LATEST,
                };
                let negotiated = Negotiated { extensions, ..self.core.negotiated };
                self.core.reconnected(negotiated, SERVER, self.core.now());
                self.core.open_connection(&[], &mut Vec::new());
            }
            other => return Err(format!("unknown command {other}").into()),
        }
        Ok(String::new())
    }

    fn call(&mut self, name: &str, request: Request, effect: Effect) {
        self.calls.insert(name.into(), self.core.calls.push(request, effect, Origin::Caller));
    }

    fn claim(&mut self, name: &str, command: &Command) -> Result<()> {
        let hold_policy = match value(command, "limit") {
            Some(seconds) => HoldPolicy::Limit(Duration::from_secs(seconds.parse()?)),
            None if has_word(command, "presence") => HoldPolicy::NeverHeld,
            None => HoldPolicy::WarnIfLong,
        };
        let hands_off = has_word(command, "hands_off");
        let options = ClaimOptions { hands_off, ..ClaimOptions::new(1, hold_policy) };
        let id = self.add_claim(name, options);

        let contend = Write::Contend(Contend { node: ephemeral(&format!("/{name}")), permits: 1 });
        self.call(name, Request::write(&contend), Effect::CreateClaim(id));
        Ok(())
    }

    fn add_claim(&mut self, name: &str, options: ClaimOptions) -> ClaimId {
        let (id, state) = self.core.claims.add(options);
        self.claims.insert(name.into(), NamedClaim { id, state, shown: ClaimState::Waiting });
        id
    }

    fn send(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.core.send(&mut bytes);
        if bytes.is_empty() {
            return Ok("nothing to send\n".into());
        }
        let mut output = String::new();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let frame = Option::<&[u8]>::decode(&mut rest)?.ok_or("a null frame")?;
            writeln!(output, "send {}", describe_request(&frame[size_of::<Xid>()..])?)?;
            self.unanswered.push_back(frame.to_vec());
        }
        Ok(output)
    }

    fn reply(&mut self, command: &Command) -> Result<()> {
        let frame = self.unanswered.pop_front().ok_or("there is nothing to answer")?;
        let mut request = &frame[..];
        let xid = Xid::decode(&mut request)?;
        let standing = if has_word(command, "has_turn") {
            Standing::HasTurn
        } else if has_word(command, "gone") {
            Standing::Gone
        } else {
            Standing::Waiting
        };

        let body = match Write::from_bytes(Envelope::open(request)?.write) {
            Ok(Write::Contend(Contend { node, .. })) => {
                ((node.path, Stat::default()), standing).to_bytes()
            }
            Ok(Write::ContendUnfair(ContendUnfair { node, tokens })) => {
                let queued = format!("{UNFAIR_LOCK}#waiters/unfair-lock-0000000001");
                let path = if has_word(command, "queued") { queued.into() } else { node.path };
                let czxid = Zxid(100 * xid.0 as u64);
                let mzxid = Zxid(czxid.0 + u64::from(tokens) - 1);
                ((path, Stat { czxid, mzxid, ..Stat::default() }), standing).to_bytes()
            }
            Ok(Write::Multi(Multi(steps))) if has_word(command, "aborted") => {
                let code = ErrorCode::NoAuth;
                MultiReply::Aborted { steps: steps.len(), failed: 0, code }.to_bytes()
            }
            Ok(Write::Multi(Multi(steps))) => {
                let results = steps.into_iter().map(|step| match step {
                    Write::Create2(node) => Written::CreatedWithStat(node.path, Stat::default()),
                    _ => Written::Checked,
                });
                MultiReply::Committed(results.collect()).to_bytes()
            }
            Ok(Write::HandOff(_)) => MultiReply::Committed(Vec::new()).to_bytes(),
            // Of the other replies, the core reads only a turn watch's.
            _ => standing.to_bytes(),
        };
        self.receive(xid, &body)
    }

    fn notify(&mut self, kind: EventKind, path: &str) -> Result<()> {
        let event = Notification { kind, state: Notification::CONNECTED, path: path.into() };
        self.receive(Xid::NOTIFICATION, &event.to_bytes())
    }

    fn receive(&mut self, xid: Xid, body: &[u8]) -> Result<()> {
        let mut frame = ReplyHeader { xid, zxid: Zxid(0), code: 0 }.to_bytes();
        frame.extend_from_slice(body);
        self.core.receive(frame.into())?;
        Ok(())
    }
}

fn has_word(command: &Command, word: &str) -> bool {
    command.args.iter().any(|argument| matches!(argument, Argument::Positional(w) if w == word))
}

fn value(command: &Command, key: &str) -> Option<String> {
    command.consume_args().take_key(key).map(String::from)
}

fn second(number: &str) -> Result<Moment> {
    Ok(Moment::default() + Duration::from_secs_f64(number.parse()?))
}

fn ephemeral(path: &str) -> Create<'static> {
    Create {
        path: path.to_owned().into(),
        data: None,
        acl: Acl::open(),
        flags: CreateFlags::EPHEMERAL,
    }
}

fn describe_result(result: std::result::Result<Answer, crate::Error>) -> String {
    match result {
        Ok(Ok(_)) => "its reply".into(),
        Ok(Err(code)) => format!("{code:?}"),
        Err(error) => format!("{error:?}"),
    }
}

fn describe_request(request: &[u8]) -> Result<String> {
    let Envelope { numbered, write: operation } = Envelope::open(request)?;
    let description = match OpCode::from_bytes(operation)? {
        OpCode::SYNC => "sync".into(),
        opcode if Write::includes(opcode) => describe_write(&Write::from_bytes(operation)?),
        _ => match Read::from_bytes(operation)? {
            Read::GetData(read) => format!("read {}", read.path),
            Read::GetKind(path) => format!("get_kind {path}"),
            Read::WatchTurn(watch) => format!("watch_turn {}", watch.node.path),
            other => format!("{other:?}"),
        },
    };
    Ok(match numbered {
        Some(write) => format!("#{} {description} (ack {})", write.number, write.acknowledged),
        None => description,
    })
}

fn describe_write(write: &Write<'_>) -> String {
    match write {
        Write::Contend(contend) => format!("contend {}", contend.node.path),
        Write::ContendUnfair(contend) => format!("contend_unfair {}", contend.node.path),
        Write::Create2(node) => format!("create {}", node.path),
        Write::SetData(set) => format!("write {}", set.path),
        Write::Fence(node) => format!("fence {}", node.path),
        Write::Delete(node) => format!("delete {}", node.path),
        Write::HandOff(node) => format!("hand_off {}", node.path),
        Write::Multi(Multi(steps)) => Vec::from_iter(steps.iter().map(describe_write)).join(" + "),
        Write::CloseSession(()) => "close".into(),
        other => format!("{other:?}"),
    }
}
