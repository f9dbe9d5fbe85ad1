//! Decodes one of ZooKeeper's transactions, and makes its change.
//!
//! Unlike a command in Paddock's log, a transaction is a result: ZooKeeper's leader has already
//! checked the request and chosen the sequence number and the new version.

use std::borrow::Cow;
use std::path::Path;

use paddock_proto::{Acl, Decode, Malformed, OpCode, SessionId, Xid, Zxid};

use super::digest::Digest;
use super::error::ImportError;
use super::node_table::Node;
use super::nodes::Nodes;
use crate::state::{Kind, Meta};

// These two opcodes occur in logs, but no client sends them.
pub const CREATE_SESSION: OpCode = OpCode(-10);
const DELETE_CONTAINER: OpCode = OpCode(20);

#[derive(Clone, Copy)]
pub struct Transaction<'a> {
    session: SessionId,
    pub zxid: Zxid,
    time_ms: i64,
    opcode: OpCode,
    /// The bytes that have not been decoded yet.
    body: &'a [u8],
}

impl<'a> Transaction<'a> {
    /// Decodes the header in a record's payload.
    pub fn parse(mut payload: &'a [u8]) -> Result<Self, Malformed> {
        let session = SessionId::decode(&mut payload)?;
        let _xid = Xid::decode(&mut payload)?;
        let zxid = Zxid::decode(&mut payload)?;
        let time_ms = i64::decode(&mut payload)?;
        let opcode = OpCode::decode(&mut payload)?;
        Ok(Self { session, zxid, time_ms, opcode, body: payload })
    }

    /// Makes the change. Returns ZooKeeper's digest of the tree after it, if `log` has one.
    pub fn replay(mut self, log: &Path, nodes: &mut Nodes) -> Result<Option<Digest>, ImportError> {
        let Self { zxid, opcode: OpCode(number), .. } = self;
        self.apply(nodes).map_err(|Malformed| ImportError::BadLog {
            path: log.into(),
            problem: format!("transaction {zxid}, of type {number}, cannot be read"),
        })?;
        Ok(Digest::parse(self.body))
    }

    /// Makes the change, and leaves in `body` whatever follows it.
    fn apply(&mut self, nodes: &mut Nodes) -> Result<(), Malformed> {
        match self.opcode {
            OpCode::CREATE | OpCode::CREATE2 | OpCode::CREATE_CONTAINER | OpCode::CREATE_TTL => {
                self.create(nodes)?;
            }
            OpCode::DELETE | DELETE_CONTAINER => {
                let path: Cow<str> = self.field()?;
                nodes.delete(&path, self.zxid);
            }
            OpCode::SET_DATA | OpCode::RECONFIG => {
                let path: Cow<str> = self.field()?;
                let data = self.field()?;
                let version = self.field()?;
                nodes.set_data(&path, data, version, self.zxid, self.time_ms);
            }
            OpCode::SET_ACL => {
                let path: Cow<str> = self.field()?;
                let acl = self.field()?;
                let version = self.field()?;
                nodes.set_acl(&path, acl, version);
            }
            CREATE_SESSION => {
                let timeout_ms = self.field()?;
                nodes.open_session(self.session, timeout_ms);
            }
            OpCode::CLOSE_SESSION => self.close_session(nodes),
            OpCode::MULTI => self.multi(nodes)?,
            OpCode::CHECK => {
                let _path: Cow<str> = self.field()?;
                let _version: i32 = self.field()?;
            }
            OpCode::ERROR => {
                let _code: i32 = self.field()?;
            }
            _ => return Err(Malformed),
        }
        Ok(())
    }

    fn create(&mut self, nodes: &mut Nodes) -> Result<(), Malformed> {
        let path: Cow<str> = self.field()?;
        let data: Option<&[u8]> = self.field()?;
        let acl: Vec<Acl> = self.field()?;
        let has_ephemeral_flag = matches!(self.opcode, OpCode::CREATE | OpCode::CREATE2);
        let is_ephemeral = has_ephemeral_flag && self.field()?;
        let parent_cversion = self.field()?;
        let kind = match self.opcode {
            OpCode::CREATE_CONTAINER => Kind::Container,
            OpCode::CREATE_TTL => Kind::Ttl { millis: self.field()? },
            _ if is_ephemeral => Kind::Ephemeral(self.session),
            _ => Kind::Persistent,
        };
        let node = Node {
            data: data.map(Box::from),
            acl: Some(nodes.intern(acl)),
            meta: Meta::new(kind, self.zxid, self.time_ms),
        };
        nodes.create(&path, node, parent_cversion);
        Ok(())
    }

    /// A close lists the session's znodes, except before ZooKeeper 3.6 or with
    /// `closeSessionTxn.enabled=false`. Nothing marks which form it has, so we try to decode a
    /// list.
    fn close_session(&mut self, nodes: &mut Nodes) {
        let mut after_list = self.body;
        let listed = Vec::<Cow<str>>::decode(&mut after_list).ok();
        if listed.is_some() {
            self.body = after_list;
        }
        nodes.close_session(self.session, listed.as_deref(), self.zxid);
    }

    fn multi(&mut self, nodes: &mut Nodes) -> Result<(), Malformed> {
        let steps: Vec<(OpCode, Option<&[u8]>)> = self.field()?;
        // A multi that failed is logged too, and changed nothing.
        if steps.iter().any(|(opcode, _)| *opcode == OpCode::ERROR) {
            return Ok(());
        }
        for (opcode, body) in steps {
            // Multis do not nest. Refusing one also bounds the recursion.
            if opcode == OpCode::MULTI {
                return Err(Malformed);
            }
            Transaction { opcode, body: body.ok_or(Malformed)?, ..*self }.apply(nodes)?;
        }
        Ok(())
    }

    /// Decodes the next field of the body.
    fn field<T: Decode<'a>>(&mut self) -> Result<T, Malformed> {
        T::decode(&mut self.body)
    }
}
