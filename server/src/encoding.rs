//! The encoding of the log, snapshots and peer messages: serde, through bincode.
//!
//! It has no field names or versions, so the order of fields and variants in every type that passes
//! through here is part of a format. Files carry the version of theirs, and members agree on the
//! version of their protocol when they connect.

use bincode::config::{self, Config};
use bincode::enc::write::Writer;
pub use bincode::error::DecodeError;
use bincode::error::EncodeError;
use serde::{Deserialize, Serialize};

/// No value is longer. Without a limit, a damaged length would be allocated.
pub const MAX_VALUE_BYTES: usize = 64 << 20;

const fn config() -> impl Config {
    config::standard().with_fixed_int_encoding().with_limit::<MAX_VALUE_BYTES>()
}

pub fn encode_into(out: &mut Vec<u8>, value: &impl Serialize) {
    bincode::serde::encode_into_writer(value, Append(out), config())
        .expect("our types all have a bincode form, and a Vec takes any length");
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    encode_into(&mut out, value);
    out
}

/// Decodes one value from the front of `input`, and moves `input` past it.
pub fn decode_next<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> Result<T, DecodeError> {
    let (value, used) = bincode::serde::borrow_decode_from_slice(input, config())?;
    *input = &input[used..];
    Ok(value)
}

pub fn decode<'a, T: Deserialize<'a>>(mut input: &'a [u8]) -> Result<T, DecodeError> {
    decode_next(&mut input)
}

struct Append<'a>(&'a mut Vec<u8>);

impl Writer for Append<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}
