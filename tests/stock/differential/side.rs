//! One server's side of the comparison, with what may rightly differ taken out of its answers.
//!
//! A zxid becomes the number of the step that made it, and a session id becomes the order in which
//! the session was opened. Times become zero. Lists are sorted, and so are the events of a
//! session's close.

use std::collections::BTreeMap;
use std::fmt::Debug;

use paddock_proto::reply::{Found, MultiReadReply, MultiReply, Written};
use paddock_proto::request::{CreateFlags, Credential, Read, Write};
use paddock_proto::{Acl, Decode, Encode, Identity, OpCode, SessionId, Stat, Zxid};
use paddock_testkit::requests::{create, lookup};
use paddock_testkit::{Event, RawClient};

use crate::generator::{Request, SESSIONS};
use crate::support::Result;

/// What one request led to. Both servers must give equal answers.
#[derive(Debug, PartialEq)]
pub struct Answer {
    pub code: i32,
    body: String,
    /// The events that came before the reply, and then the later events of each session.
    events: Vec<Vec<Event>>,
}

pub struct Side {
    address: String,
    sessions: Vec<RawClient>,
    step_by_zxid: BTreeMap<Zxid, u64>,
    number_by_session: BTreeMap<SessionId, u64>,
}

impl Side {
    /// Opens the sessions, and creates the znode under which the requests fall.
    pub async fn open(address: &str, root: &str) -> Result<Self> {
        let mut side = Self {
            address: address.into(),
            sessions: Vec::new(),
            step_by_zxid: BTreeMap::new(),
            number_by_session: BTreeMap::new(),
        };
        for _ in 0..SESSIONS {
            let session = side.open_session().await?;
            side.sessions.push(session);
        }
        side.sessions[0].call(create(root, CreateFlags::PERSISTENT)).await?;
        Ok(side)
    }

    async fn open_session(&mut self) -> Result<RawClient> {
        let client = RawClient::open(&self.address).await?;
        let number = self.number_by_session.len() as u64 + 1;
        self.number_by_session.insert(client.session.session, number);
        Ok(client)
    }

    pub async fn send(&mut self, step: u64, session: usize, request: &Request) -> Result<Answer> {
        let client = &mut self.sessions[session];
        let reply = match request {
            Request::Write(write) => client.call(write.clone()).await?,
            Request::Read(read) => client.call(read.clone()).await?,
            Request::Login(secret) => {
                let secret = Some(secret.as_bytes());
                let credential = Credential { kind: 0, scheme: "digest".into(), secret };
                client.call((OpCode::AUTH, credential)).await?
            }
        };
        if let Request::Write(_) = request {
            self.step_by_zxid.entry(reply.header.zxid).or_insert(step);
        }
        let code = reply.header.code;
        let body = if code == 0 { self.describe(request, &reply.body)? } else { String::new() };

        let is_close = matches!(request, Request::Write(Write::CloseSession(())));
        if is_close {
            self.sessions[session] = self.open_session().await?;
        }
        // A read's reply comes after every event that is due, so it collects them.
        let mut events = vec![reply.events];
        for client in &mut self.sessions {
            events.push(client.call(Read::Exists(lookup("/"))).await?.events);
        }
        if is_close {
            for list in &mut events {
                list.sort_by_key(|event| (event.kind as i32, event.path.clone()));
            }
        }
        Ok(Answer { code, body, events })
    }

    /// Describes a reply's body in three parts: a leading list or multi, the bytes that follow as
    /// they are, and a final stat. Any of them may be absent.
    fn describe(&self, request: &Request, mut body: &[u8]) -> Result<String> {
        let front = self.describe_front(request, &mut body)?;
        if !ends_in_stat(request) {
            return Ok(format!("{front} {}", body.escape_ascii()));
        }
        let (middle, stat) = body.split_at(body.len() - Stat::default().to_bytes().len());
        let stat = self.normal_stat(Stat::from_bytes(stat)?);
        Ok(format!("{front} {} {stat:?}", middle.escape_ascii()))
    }

    /// Describes the list or multi with which a reply's body begins, and moves `body` past it.
    fn describe_front(&self, request: &Request, body: &mut &[u8]) -> Result<String> {
        Ok(match request {
            Request::Write(Write::Multi(_)) => match MultiReply::decode(body)? {
                MultiReply::Committed(results) => {
                    let results = results.into_iter().map(|result| self.normal_written(result));
                    format!("{:?}", Vec::from_iter(results))
                }
                aborted => format!("{aborted:?}"),
            },
            Request::Read(Read::MultiRead(_)) => {
                let MultiReadReply(results) = MultiReadReply::decode(body)?;
                let results = results.into_iter().map(|result| self.normal_found(result));
                format!("{:?}", Vec::from_iter(results))
            }
            Request::Read(
                Read::GetChildren(_) | Read::GetChildren2(_) | Read::GetEphemerals(_),
            ) => sorted(Vec::<String>::decode(body)?),
            Request::Read(Read::WhoAmI(())) => sorted(Vec::<Identity>::decode(body)?),
            Request::Read(Read::GetAcl(_)) => sorted(Vec::<Acl>::decode(body)?),
            _ => String::new(),
        })
    }

    fn normal_stat(&self, stat: Stat) -> Stat {
        let step = |zxid| Zxid(self.step_by_zxid[&zxid]);
        // A znode that is not ephemeral has an owner that is no session, and keeps it.
        let owner = self.number_by_session.get(&stat.ephemeral_owner);
        Stat {
            czxid: step(stat.czxid),
            mzxid: step(stat.mzxid),
            pzxid: step(stat.pzxid),
            ctime: 0,
            mtime: 0,
            ephemeral_owner: owner.map_or(stat.ephemeral_owner, |number| SessionId(*number)),
            ..stat
        }
    }

    fn normal_written<'a>(&self, mut written: Written<'a>) -> Written<'a> {
        if let Written::CreatedWithStat(_, stat) | Written::Updated(stat) = &mut written {
            *stat = self.normal_stat(*stat);
        }
        written
    }

    fn normal_found<'a>(&self, mut found: Found<'a>) -> Found<'a> {
        match &mut found {
            Found::Data(_, stat) => *stat = self.normal_stat(*stat),
            Found::Children(names) => names.sort(),
            Found::Nothing(_) => {}
        }
        found
    }
}

fn ends_in_stat(request: &Request) -> bool {
    use Read::{Exists, GetAcl, GetChildren2, GetData};
    use Write::{Create2, CreateContainer, CreateTtl, SetAcl, SetData};
    matches!(
        request,
        Request::Write(Create2(_) | CreateContainer(_) | CreateTtl(_) | SetData(_) | SetAcl(_))
            | Request::Read(Exists(_) | GetData(_) | GetChildren2(_) | GetAcl(_))
    )
}

fn sorted(items: Vec<impl Debug>) -> String {
    let mut items = Vec::from_iter(items.iter().map(|item| format!("{item:?}")));
    items.sort();
    items.join(", ")
}
