//! Cuts the bytes that a session's client has sent into frames: a length, and then one request.

use bytes::{Buf, BytesMut};
use paddock_proto::request::RequestHeader;
use paddock_proto::{Decode, MAX_REQUEST_BYTES, OpCode};

use super::ending::BadFrame;

const LENGTH_BYTES: usize = size_of::<u32>();

/// The C client restores all its watches in one frame, and would reconnect for ever if that were
/// refused.
const MAX_SET_WATCHES_BYTES: usize = 32 << 20;

/// The first frame without its length, if all of it has come. The frame stays in `input`.
pub fn peek(mut input: &[u8]) -> Option<&[u8]> {
    Option::<&[u8]>::decode(&mut input).ok().flatten()
}

/// The size of the first frame with its length, or zero if the length has not come.
pub fn length(input: &[u8]) -> usize {
    u32::from_bytes(input).map_or(0, |length| LENGTH_BYTES + length as usize)
}

/// Takes the first frame without its length, if all of it has come.
///
/// Only a request that restores watches may pass the usual limit. If the length has come without
/// the opcode, the frame gets the benefit of the doubt only if the client `may_be_restoring` its
/// watches.
pub fn take(input: &mut BytesMut, may_be_restoring: bool) -> Result<Option<BytesMut>, BadFrame> {
    let Ok(length) = u32::from_bytes(input) else { return Ok(None) };
    let length = length as usize;
    if length > MAX_REQUEST_BYTES {
        let restores_watches = match RequestHeader::from_bytes(&input[LENGTH_BYTES..]) {
            Ok(header) => matches!(header.opcode, OpCode::SET_WATCHES | OpCode::SET_WATCHES2),
            Err(_) => may_be_restoring,
        };
        let limit = if restores_watches { MAX_SET_WATCHES_BYTES } else { MAX_REQUEST_BYTES };
        if length > limit {
            return Err(BadFrame::TooLong { length, limit });
        }
    }
    if input.len() - LENGTH_BYTES < length {
        return Ok(None);
    }
    input.advance(LENGTH_BYTES);
    Ok(Some(input.split_to(length)))
}
