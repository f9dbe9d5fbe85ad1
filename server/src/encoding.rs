//! The encoding of the WAL, snapshots and messages between members: serde, through bincode.
//!
//! The encoding has no field names and no versions. So in every type that passes through here, the
//! order of fields and variants is part of a format, while their names are not. Each file states
//! the version of its format, and members agree on the version of their protocol when they connect.

use bincode::config::{self, Config};
use bincode::enc::write::Writer;
pub use bincode::error::DecodeError;
use bincode::error::EncodeError;
use serde::{Deserialize, Serialize};

/// The longest value that can be decoded. Without a limit, a corrupt length could make the decoder
/// allocate any amount of memory.
pub const MAX_VALUE_BYTES: usize = 64 << 20;

const fn config() -> impl Config {
    config::standard().with_fixed_int_encoding().with_limit::<MAX_VALUE_BYTES>()
}

/// Appends the encoding of `value` to `out`.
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

/// Decodes one value from the front of `input`, and ignores any bytes after it.
pub fn decode<'a, T: Deserialize<'a>>(mut input: &'a [u8]) -> Result<T, DecodeError> {
    decode_next(&mut input)
}

/// Lets bincode write straight into a `Vec`.
struct Append<'a>(&'a mut Vec<u8>);

impl Writer for Append<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}
