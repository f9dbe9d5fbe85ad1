//! The first frame in each direction, which opens or resumes a session.
//!
//! Paddock's client asks for the extensions by appending a marker, which ZooKeeper ignores. Only a
//! client that asked finds the marker, and the cluster's id, in the response.
//!
//! The marker never changes, and by itself it means version 1 of the extensions. A client with a
//! later version appends that version's number, and the response names the highest version that
//! both ends have. Each end ignores any bytes after the fields that it knows, so fields can be
//! added.

use std::fmt;

use crate::{ClusterId, Decode, Encode, Malformed, SessionId, Zxid};

/// ZooKeeper's protocol version, which has never changed.
const PROTOCOL_VERSION: i32 = 0;

/// Says that the sender has Paddock's extensions.
const MARKER: u64 = u64::from_be_bytes(*b"paddock\x01");

/// A version of Paddock's extensions to the protocol. Each version includes the earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extensions(pub u32);

impl Extensions {
    /// ZooKeeper's protocol alone.
    pub const NONE: Self = Self(0);
    /// Adds numbered writes, and the operations that locks and counters use.
    pub const V1: Self = Self(1);
    /// Adds the read of a node's kind, an unfair lock's queue, declared waits, taking a job and a
    /// TTL node with parents. The handshake also names the cluster's predecessors, and says when
    /// a closed cluster will open.
    pub const V2: Self = Self(2);
    /// The highest version that this build has.
    pub const LATEST: Self = Self::V2;
}

/// The secret that lets a client resume its session.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Password(pub [u8; 16]);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

impl Encode for Password {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.as_slice().encode(out);
    }
}

/// A client that has no session sends zeros, an empty buffer or null. All three read as zeros.
impl Decode<'_> for Password {
    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let bytes = Option::<&[u8]>::decode(input)?.unwrap_or_default();
        Ok(Self(bytes.try_into().unwrap_or_default()))
    }
}

/// A client's first frame.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnectRequest {
    /// The highest zxid that the client has seen. No server may show it an older state.
    pub last_zxid_seen: Zxid,
    /// The session timeout that the client would like.
    pub timeout_ms: i32,
    /// The session to resume, or zero for a new one.
    pub session: SessionId,
    /// That session's password.
    pub password: Password,
    /// Whether the client would accept a read-only server. Some clients leave this field out.
    pub read_only: Option<bool>,
    /// The highest version of the extensions that the client has. The marker follows `read_only`,
    /// so that field must be present unless this is [`Extensions::NONE`].
    pub extensions: Extensions,
}

impl Encode for ConnectRequest {
    fn encode(&self, out: &mut Vec<u8>) {
        (PROTOCOL_VERSION, self.last_zxid_seen).encode(out);
        (self.timeout_ms, (self.session, self.password)).encode(out);
        if let Some(read_only) = self.read_only {
            read_only.encode(out);
        }
        if self.extensions >= Extensions::V1 {
            MARKER.encode(out);
        }
        if self.extensions >= Extensions::V2 {
            self.extensions.0.encode(out);
        }
    }
}

impl Decode<'_> for ConnectRequest {
    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let (_version, last_zxid_seen) = <(i32, Zxid)>::decode(input)?;
        let (timeout_ms, (session, password)) = Decode::decode(input)?;
        let read_only = bool::decode(input).ok();
        let extensions = match u64::decode(input) {
            Ok(MARKER) => version_after_marker(input),
            _ => Extensions::NONE,
        };
        Ok(Self { last_zxid_seen, timeout_ms, session, password, read_only, extensions })
    }
}

/// A server's first frame. A response of all zeros says that the session has expired.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnectResponse {
    /// The negotiated session timeout. A client that asked for the extensions may find a negative
    /// [`ErrorCode`](crate::ErrorCode) here instead.
    pub timeout_ms: i32,
    /// The session that was opened or resumed.
    pub session: SessionId,
    /// The password with which to resume the session.
    pub password: Password,
    /// Whether the server is read-only. The field is present only if the request had it.
    pub read_only: Option<bool>,
    /// The cluster's id. It is present only if the client asked for the extensions and the server
    /// has them.
    pub cluster: Option<ClusterId>,
    /// The highest version of the extensions that both ends have. The fields below are sent only
    /// from [`Extensions::V2`] on.
    pub extensions: Extensions,
    /// The clusters whose data this one was restored or imported from, directly or in several
    /// steps.
    pub predecessors: Vec<ClusterId>,
    /// If this is not zero, the cluster serves nobody for that much longer. The response then says
    /// nothing about the session.
    pub closed_for_ms: u32,
}

impl Encode for ConnectResponse {
    fn encode(&self, out: &mut Vec<u8>) {
        (PROTOCOL_VERSION, (self.timeout_ms, (self.session, self.password))).encode(out);
        if let Some(read_only) = self.read_only {
            read_only.encode(out);
        }
        let Some(cluster) = self.cluster else { return };
        (MARKER, cluster).encode(out);
        if self.extensions >= Extensions::V2 {
            self.extensions.0.encode(out);
            self.predecessors.encode(out);
            self.closed_for_ms.encode(out);
        }
    }
}

impl Decode<'_> for ConnectResponse {
    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let (_version, (timeout_ms, (session, password))) = <(i32, _)>::decode(input)?;
        let read_only = bool::decode(input).ok();
        let mut response = Self { timeout_ms, session, password, read_only, ..Self::default() };
        if let Ok((MARKER, cluster)) = Decode::decode(input) {
            response.cluster = Some(cluster);
            response.extensions = version_after_marker(input);
        }
        if response.extensions >= Extensions::V2 {
            response.predecessors = Decode::decode(input)?;
            response.closed_for_ms = Decode::decode(input)?;
        }
        Ok(response)
    }
}

/// Version 1 sends no number after the marker.
fn version_after_marker(input: &mut &[u8]) -> Extensions {
    u32::decode(input).map_or(Extensions::V1, Extensions)
}
