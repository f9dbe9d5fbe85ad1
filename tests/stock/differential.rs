//! The same random requests go to ZooKeeper and to Paddock, and every reply and event must agree.
//!
//! Paddock follows ZooKeeper 3.9, and Debian has 3.8. Where those differ, nothing is generated:
//! `exists` on a node that may not be read, `create2` in a multi, `checkWatches`, and two kinds of
//! watch from one connection on one path. Nor is a multi's step given flags that its opcode cannot
//! have, which no client sends and which the two refuse in different ways.
//!
//! Zxids and session ids are compared by which step made them, times not at all, and lists and the
//! events of one session's close without regard to order.

use std::collections::BTreeMap;
use std::sync::Arc;

use paddock_platform::{Clock, Moment, Platform, SystemClock};
use paddock_proto::reply::{Found, MultiReadReply, MultiReply, Written};
use paddock_proto::request::*;
use paddock_proto::{Acl, Decode, Encode, Identity, OpCode, SessionId, Stat, Zxid};
use paddock_server::LocalCluster;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::generator::{Generator, Request, SESSIONS};
use crate::support::raw::{Raw, create, lookup};
use crate::support::*;
use crate::zookeeper::ZooKeeper;

const SEEDS: u64 = 30;
const STEPS: usize = 400;

/// One server, its sessions, and which step made each of its zxids and session ids.
struct Side<'a> {
    address: &'a str,
    sessions: Vec<Raw>,
    steps: BTreeMap<u64, u64>,
    owners: BTreeMap<SessionId, u64>,
}

impl<'a> Side<'a> {
    async fn open(address: &'a str, root: &str) -> Result<Self> {
        let mut side =
            Self { address, sessions: Vec::new(), steps: BTreeMap::new(), owners: BTreeMap::new() };
        for _ in 0..SESSIONS {
            let session = side.session().await?;
            side.sessions.push(session);
        }
        side.sessions[0].call(create(root, CreateFlags::PERSISTENT)).await?;
        Ok(side)
    }

    async fn session(&mut self) -> Result<Raw> {
        let raw = Raw::open(self.address).await?;
        self.owners.insert(raw.session.session, self.owners.len() as u64 + 1);
        Ok(raw)
    }

    /// The reply, and then each session's events, in a form that can be compared.
    async fn send(&mut self, step: u64, session: usize, request: &Request) -> Result<Vec<String>> {
        let raw = &mut self.sessions[session];
        let (own_events, reply) = match request {
            Request::Write(write) => raw.call(write.clone()).await?,
            Request::Read(read) => raw.call(read.clone()).await?,
            Request::Login(secret) => {
                raw.call((
                    OpCode::AUTH,
                    Credential {
                        kind: 0,
                        scheme: "digest".into(),
                        secret: Some(secret.as_bytes()),
                    },
                ))
                .await?
            }
        };
        if let Request::Write(_) = request {
            self.steps.entry(reply.header.zxid.0).or_insert(step);
        }
        let body = if reply.header.code == 0 {
            self.describe(request, &reply.body)?
        } else {
            String::new()
        };
        let is_close = matches!(request, Request::Write(Write::CloseSession(())));
        if is_close {
            self.sessions[session] = self.session().await?;
        }
        let mut events = vec![own_events];
        for raw in &mut self.sessions {
            events.push(raw.call(Read::Exists(lookup("/", false))).await?.0);
        }
        if is_close {
            events
                .iter_mut()
                .for_each(|events| events.sort_by_key(|(kind, path)| (*kind as i32, path.clone())));
        }
        Ok(vec![format!("{} {body}", reply.header.code), format!("{events:?}")])
    }

    fn stat(&self, stat: Stat) -> Stat {
        let step = |zxid: Zxid| Zxid(self.steps[&zxid.0]);
        let ephemeral_owner = SessionId(
            self.owners.get(&stat.ephemeral_owner).copied().unwrap_or(stat.ephemeral_owner.0),
        );
        Stat {
            czxid: step(stat.czxid),
            mzxid: step(stat.mzxid),
            pzxid: step(stat.pzxid),
            ctime: 0,
            mtime: 0,
            ephemeral_owner,
            ..stat
        }
    }

    /// Whatever the known parts leave of the body is compared as bytes.
    fn describe(&self, request: &Request, mut body: &[u8]) -> Result<String> {
        let input = &mut body;
        let known = match request {
            Request::Write(Write::Multi(_)) => match MultiReply::decode(input)? {
                MultiReply::Committed(results) => format!(
                    "{:?}",
                    Vec::from_iter(results.into_iter().map(|result| self.written(result)))
                ),
                aborted => format!("{aborted:?}"),
            },
            Request::Read(Read::MultiRead(_)) => format!(
                "{:?}",
                Vec::from_iter(
                    MultiReadReply::decode(input)?.0.into_iter().map(|found| self.found(found))
                )
            ),
            Request::Read(
                Read::GetChildren(_) | Read::GetChildren2(_) | Read::GetEphemerals(_),
            ) => {
                format!("{:?}", self.found(Found::Children(Decode::decode(input)?)))
            }
            Request::Read(Read::WhoAmI(())) => sorted(Vec::<Identity>::decode(input)?),
            Request::Read(Read::GetAcl(_)) => sorted(Vec::<Acl>::decode(input)?),
            _ => String::new(),
        };
        let ends_in_stat = matches!(
            request,
            Request::Write(
                Write::Create2(_)
                    | Write::CreateContainer(_)
                    | Write::CreateTtl(_)
                    | Write::SetData(_)
                    | Write::SetAcl(_)
            ) | Request::Read(
                Read::Exists(_) | Read::GetData(_) | Read::GetChildren2(_) | Read::GetAcl(_)
            )
        );
        let (rest, stat) = body
            .split_at(body.len() - if ends_in_stat { Stat::default().to_bytes().len() } else { 0 });
        Ok(format!(
            "{known} {} {:?}",
            rest.escape_ascii(),
            Stat::from_bytes(stat).ok().map(|stat| self.stat(stat))
        ))
    }

    fn written<'b>(&self, written: Written<'b>) -> Written<'b> {
        match written {
            Written::CreatedWithStat(path, stat) => Written::CreatedWithStat(path, self.stat(stat)),
            Written::Updated(stat) => Written::Updated(self.stat(stat)),
            other => other,
        }
    }

    fn found<'b>(&self, mut found: Found<'b>) -> Found<'b> {
        match &mut found {
            Found::Data(_, stat) => *stat = self.stat(*stat),
            Found::Children(names) => names.sort(),
            Found::Nothing(_) => {}
        }
        found
    }
}

fn sorted(items: Vec<impl std::fmt::Debug>) -> String {
    let mut items = Vec::from_iter(items.iter().map(|item| format!("{item:?}")));
    items.sort();
    items.join(", ")
}

/// With its monotonic clock stopped, Paddock sweeps no containers either.
struct Stopped;

impl Clock for Stopped {
    fn now(&self) -> Moment {
        Moment::default()
    }

    fn unix_millis(&self) -> i64 {
        SystemClock.unix_millis()
    }
}

#[tokio::test]
async fn paddock_answers_as_zookeeper_does() -> Result<()> {
    let platform = Platform { clock: Arc::new(Stopped), ..Platform::default() };
    let cluster = LocalCluster::builder(1)
        .configure(move |_, config| config.platform(platform.clone()))
        .start()
        .await?;
    let (zookeeper, paddock, mut differences) =
        (ZooKeeper::start().await?, cluster.connect_string(), Vec::new());
    let mut successes = 0;
    for seed in 0..SEEDS {
        let mut generator = Generator {
            rng: SmallRng::seed_from_u64(seed),
            root: format!("/{seed}"),
            hides: seed % 3 == 0,
        };
        let (mut theirs, mut ours) = (
            Side::open(&zookeeper.address, &generator.root).await?,
            Side::open(&paddock, &generator.root).await?,
        );
        for step in 1..=STEPS as u64 {
            let session = generator.rng.random_range(0..SESSIONS);
            let request = generator.request(session);
            let (expected, actual) = tokio::try_join!(
                theirs.send(step, session, &request),
                ours.send(step, session, &request)
            )?;
            successes += usize::from(expected[0].starts_with("0 "));
            if expected != actual {
                differences.push(format!("seed {seed}, step {step}, session {session}: {request:?}\n  ZooKeeper: {expected:?}\n  Paddock:   {actual:?}"));
                break;
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(successes > SEEDS as usize * STEPS / 4, "only {successes} requests succeeded");
    Ok(())
}
