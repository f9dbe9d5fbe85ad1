//! Reads one of ZooKeeper's transaction logs.

use std::borrow::Cow;
use std::path::Path;

use paddock_proto::{Acl, Decode, Malformed, OpCode, SessionId, Zxid};

use super::ImportError;
use super::files::after_header;
use super::nodes::{Node, Nodes};
use crate::state::{Kind, Meta};

const END_OF_RECORD: u8 = b'B';

/// Only logs have these.
const CREATE_SESSION: OpCode = OpCode(-10);
const DELETE_CONTAINER: OpCode = OpCode(20);

/// One logged change, whose outcome ZooKeeper had decided.
#[derive(Clone, Copy)]
pub struct Transaction<'a> {
    log: &'a Path,
    session: SessionId,
    zxid: Zxid,
    time_ms: i64,
    opcode: OpCode,
    body: &'a [u8],
}

/// Passes on each transaction. Returns whether the log ends in a write that was not finished.
pub fn read(
    path: &Path,
    bytes: &[u8],
    mut take: impl FnMut(Zxid, Transaction<'_>) -> Result<(), ImportError>,
) -> Result<bool, ImportError> {
    let mut rest = after_header(b"ZKLG", bytes).map_err(|problem| damaged(path, problem))?;
    // The file is filled with zeros ahead of its records.
    let padding = rest.iter().rev().take_while(|byte| **byte == 0).count();
    while rest.len() > padding {
        let offset = bytes.len() - rest.len();
        let bad = |problem| damaged(path, format!("the record at byte {offset} {problem}"));
        let (checksum, (payload, end)) = <(u64, (Option<&[u8]>, u8))>::decode(&mut rest)
            .map_err(|Malformed| bad("goes past the end of the file"))?;
        let payload = payload.unwrap_or_default();
        let is_intact = checksum == u64::from(adler2::adler32_slice(payload));
        // A wrong length can reach the padding too, but then a whole record lies inside it.
        if end == 0 && rest.len() < padding && !begins_with_record(payload, checksum) {
            return Ok(true);
        }
        if end != END_OF_RECORD || !is_intact {
            return Err(bad("fails its checksum"));
        }
        let transaction =
            Transaction::parse(path, payload).map_err(|Malformed| bad("has no header"))?;
        take(transaction.zxid, transaction)?;
    }
    // A checksum begins with zeros too.
    if (1..size_of::<u64>()).contains(&rest.len()) {
        return Err(damaged(path, "it is cut short"));
    }
    Ok(false)
}

fn begins_with_record(bytes: &[u8], checksum: u64) -> bool {
    let mut so_far = adler2::Adler32::new();
    bytes.split_inclusive(|byte| *byte == END_OF_RECORD).any(|run| {
        let Some((last, before)) = run.split_last() else { return false };
        so_far.write_slice(before);
        let is_end = *last == END_OF_RECORD && u64::from(so_far.checksum()) == checksum;
        so_far.write_slice(&[*last]);
        is_end
    })
}

fn damaged(path: &Path, problem: impl ToString) -> ImportError {
    ImportError::BadLog { path: path.into(), problem: problem.to_string() }
}

impl<'a> Transaction<'a> {
    pub fn parse(log: &'a Path, mut payload: &'a [u8]) -> Result<Self, Malformed> {
        let (session, _xid) = <(SessionId, i32)>::decode(&mut payload)?;
        let (zxid, (time_ms, opcode)) = Decode::decode(&mut payload)?;
        Ok(Self { log, session, zxid, time_ms, opcode, body: payload })
    }

    pub fn replay(self, nodes: &mut Nodes) -> Result<(), ImportError> {
        let (zxid, OpCode(kind)) = (self.zxid, self.opcode);
        let unreadable = |Malformed| {
            damaged(self.log, format!("transaction {zxid}, of type {kind}, cannot be read"))
        };
        self.apply(nodes).map_err(unreadable)
    }

    fn apply(self, nodes: &mut Nodes) -> Result<(), Malformed> {
        let Self { session, zxid, time_ms, mut body, .. } = self;
        let input = &mut body;
        match self.opcode {
            OpCode::CREATE | OpCode::CREATE2 | OpCode::CREATE_CONTAINER | OpCode::CREATE_TTL => {
                self.create(nodes)?
            }
            OpCode::DELETE | DELETE_CONTAINER => nodes.delete(&Cow::decode(input)?, zxid),
            OpCode::SET_DATA | OpCode::RECONFIG => {
                let (path, (data, version)): (Cow<str>, (Option<&[u8]>, i32)) =
                    Decode::decode(input)?;
                if let Some(Node { data: old, meta, .. }) = nodes.get_mut(&path) {
                    (*old, meta.version) = (data.map(Box::from), version);
                    (meta.mzxid, meta.mtime) = (zxid, time_ms);
                }
            }
            OpCode::SET_ACL => {
                let (path, (acl, version)): (Cow<str>, (Vec<Acl>, i32)) = Decode::decode(input)?;
                let acl = nodes.share(acl);
                if let Some(node) = nodes.get_mut(&path) {
                    (node.acl, node.meta.aversion) = (Some(acl), version);
                }
            }
            OpCode::CLOSE_SESSION => {
                // Older logs do not list the session's nodes.
                let listed = Vec::<Cow<str>>::decode(input).unwrap_or_default();
                nodes.close(session, &listed, zxid);
            }
            OpCode::MULTI => {
                let steps = Vec::<(OpCode, Option<&[u8]>)>::decode(input)?;
                if steps.iter().all(|(opcode, _)| *opcode != OpCode::ERROR) {
                    for (opcode, body) in steps {
                        let body = body.filter(|_| opcode != OpCode::MULTI).ok_or(Malformed)?;
                        Transaction { opcode, body, ..self }.apply(nodes)?;
                    }
                }
            }
            CREATE_SESSION | OpCode::CHECK | OpCode::ERROR => {}
            _ => return Err(Malformed),
        }
        Ok(())
    }

    fn create(mut self, nodes: &mut Nodes) -> Result<(), Malformed> {
        let input = &mut self.body;
        let (path, data): (Cow<str>, Option<&[u8]>) = Decode::decode(input)?;
        let acl = Vec::<Acl>::decode(input)?;
        let is_plain = matches!(self.opcode, OpCode::CREATE | OpCode::CREATE2);
        let is_ephemeral = is_plain && bool::decode(input)?;
        let parents_count = i32::decode(input)?;
        let kind = match self.opcode {
            OpCode::CREATE_CONTAINER => Kind::Container,
            OpCode::CREATE_TTL => Kind::Ttl { millis: Decode::decode(input)? },
            _ if is_ephemeral => Kind::Ephemeral(self.session),
            _ => Kind::Persistent,
        };
        let (acl, meta) = (Some(nodes.share(acl)), Meta::new(kind, self.zxid, self.time_ms));
        nodes.create(&path, Node { data: data.map(Box::from), acl, meta }, parents_count);
        Ok(())
    }
}
