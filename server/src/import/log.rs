//! Reads one of ZooKeeper's transaction logs.

use std::borrow::Cow;
use std::path::Path;

use paddock_proto::{Acl, Decode, Malformed, OpCode, SessionId, Zxid};

use super::ImportError;
use super::digest::Digest;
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

    /// Returns ZooKeeper's digest of the tree after this transaction, if it was logged.
    pub fn replay(mut self, nodes: &mut Nodes) -> Result<Option<Digest>, ImportError> {
        let Self { log, zxid, opcode: OpCode(kind), .. } = self;
        let unreadable =
            |Malformed| damaged(log, format!("transaction {zxid}, of type {kind}, cannot be read"));
        self.apply(nodes).map_err(unreadable)?;
        Ok(Digest::parse(self.body))
    }

    /// Leaves in `body` what follows the transaction.
    fn apply(&mut self, nodes: &mut Nodes) -> Result<(), Malformed> {
        let Self { session, zxid, time_ms, .. } = *self;
        let input = &mut self.body;
        match self.opcode {
            OpCode::CREATE | OpCode::CREATE2 | OpCode::CREATE_CONTAINER | OpCode::CREATE_TTL => {
                self.create(nodes)?
            }
            OpCode::DELETE | DELETE_CONTAINER => nodes.delete(&Cow::decode(input)?, zxid),
            OpCode::SET_DATA | OpCode::RECONFIG => {
                let (path, (data, version)): (Cow<str>, (Option<&[u8]>, i32)) =
                    Decode::decode(input)?;
                nodes.set_data(&path, data, version, zxid, time_ms);
            }
            OpCode::SET_ACL => {
                let (path, (acl, version)): (Cow<str>, (Vec<Acl>, i32)) = Decode::decode(input)?;
                nodes.set_acl(&path, acl, version);
            }
            CREATE_SESSION => nodes.open_session(session, i32::decode(input)?),
            OpCode::CLOSE_SESSION => {
                // Before 3.6, or with `closeSessionTxn.enabled=false`, no list precedes the digest.
                let mut after_list = *input;
                let listed = Vec::<Cow<str>>::decode(&mut after_list).ok();
                if listed.is_some() {
                    *input = after_list;
                }
                nodes.close_session(session, listed.as_deref(), zxid);
            }
            OpCode::MULTI => {
                let steps = Vec::<(OpCode, Option<&[u8]>)>::decode(input)?;
                if steps.iter().all(|(opcode, _)| *opcode != OpCode::ERROR) {
                    for (opcode, body) in steps {
                        let body = body.filter(|_| opcode != OpCode::MULTI).ok_or(Malformed)?;
                        Transaction { opcode, body, ..*self }.apply(nodes)?;
                    }
                }
            }
            OpCode::CHECK => _ = <(Cow<str>, i32)>::decode(input)?,
            OpCode::ERROR => _ = i32::decode(input)?,
            _ => return Err(Malformed),
        }
        Ok(())
    }

    fn create(&mut self, nodes: &mut Nodes) -> Result<(), Malformed> {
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
