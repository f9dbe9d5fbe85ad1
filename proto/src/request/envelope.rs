//! The envelope that numbers a write, so that a client can safely send the write again.

use crate::wire::records;
use crate::{Decode, Malformed, OpCode};

records! {
    /// An extension that makes a write exactly-once. This record follows [`OpCode::NUMBERED`], and
    /// the [`Write`](super::Write) follows it.
    #[derive(Copy)]
    pub struct Numbered {
        /// The write's place among its session's numbered writes, counted from 1. A write that
        /// repeats a number is not applied again, and gets the reply of the first attempt.
        pub number: u64,
        /// The client has received the replies up to this number, so the session may forget them.
        pub acknowledged: u64,
    }
}

/// A write, taken out of the [`Numbered`] envelope that it may have come in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// The write's number. ZooKeeper's own clients send none.
    pub numbered: Option<Numbered>,
    /// The opcode and body of the [`Write`](super::Write), not yet decoded.
    pub write: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Opens a request, which is a frame without its xid.
    ///
    /// # Errors
    /// Only if the envelope itself is cut short. The write inside is not looked at.
    #[inline]
    pub fn open(request: &'a [u8]) -> Result<Self, Malformed> {
        let mut rest = request;
        if OpCode::decode(&mut rest) != Ok(OpCode::NUMBERED) {
            return Ok(Self { numbered: None, write: request });
        }
        let numbered = Numbered::decode(&mut rest)?;
        Ok(Self { numbered: Some(numbered), write: rest })
    }

    /// The opcode of the write inside, unless the write is too short to have one.
    #[inline]
    pub fn opcode(&self) -> Option<OpCode> {
        OpCode::from_bytes(self.write).ok()
    }
}
