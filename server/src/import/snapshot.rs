//! Reads one of ZooKeeper's snapshots.
//!
//! After its header, a snapshot holds the sessions, a table of ACLs and the znodes. Up to two
//! optional fields follow. A *seal*, as ZooKeeper calls it, comes after the znodes and after each
//! of those fields. It is a checksum of everything before it, and then the string "/".

use std::borrow::Cow;
use std::error::Error;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use paddock_proto::{Acl, Decode, Malformed, SessionId, Zxid};

use super::digest::Digest;
use super::error::ImportError;
use super::files::after_header;
use super::node_table::Node;
use super::nodes::Nodes;
use super::{owner, zxid};
use crate::state::Meta;

const MAGIC: &[u8; 4] = b"ZKSN";

/// The key that stands for the open ACL, which is not in the table.
const OPEN_ACL: i64 = -1;

/// The string "/" in its wire form.
const SEAL_END: &[u8] = b"\0\0\0\x01/";
pub const SEAL_BYTES: usize = size_of::<u64>() + SEAL_END.len();

/// The size of the digest's field, which holds a zxid, a version and the digest itself.
const DIGEST_BYTES: usize = 20;

/// The Java library for Snappy has a framing of its own: these bytes, two version numbers, and then
/// blocks that each have a length.
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";

/// The library writes blocks of 32 KiB. Without a limit, a corrupt length would be allocated.
const MAX_SNAPPY_BLOCK_BYTES: usize = 16 << 20;

/// What is wrong with a snapshot, to be quoted in an [`ImportError::BadSnapshot`].
type Problem = Box<dyn Error>;

pub struct Snapshot {
    pub nodes: Nodes,
    /// The last transaction that the file shows to have happened.
    pub latest_zxid: Zxid,
    pub digest: Option<SnapshotDigest>,
}

/// The digest of ZooKeeper's tree at the moment when it had written all the znodes.
#[derive(Clone, Copy)]
pub struct SnapshotDigest {
    /// The last transaction that had been applied by then.
    pub zxid: Zxid,
    pub digest: Digest,
}

/// Reads `bytes`, which are the contents of the snapshot at `path`.
pub fn read(path: &Path, bytes: Vec<u8>) -> Result<Snapshot, ImportError> {
    unpack(path, bytes).map_err(|problem| ImportError::BadSnapshot {
        path: path.into(),
        problem: problem.to_string(),
    })
}

fn unpack(path: &Path, bytes: Vec<u8>) -> Result<Snapshot, Problem> {
    let plain = match path.extension().and_then(|extension| extension.to_str()) {
        Some("gz") => decompress_gzip(&bytes)?,
        Some("snappy") => decompress_snappy(&bytes)?,
        _ => bytes,
    };
    let contents = after_header(MAGIC, strip_last_seal(&plain)?)?;
    Ok(parse(contents)?)
}

fn decompress_gzip(bytes: &[u8]) -> Result<Vec<u8>, Problem> {
    let mut plain = Vec::new();
    flate2::read::MultiGzDecoder::new(bytes).read_to_end(&mut plain)?;
    Ok(plain)
}

fn decompress_snappy(bytes: &[u8]) -> Result<Vec<u8>, Problem> {
    let mut blocks = bytes.strip_prefix(SNAPPY_MAGIC).ok_or("it has no Snappy header")?;
    let _versions = <(i32, i32)>::decode(&mut blocks)?;
    let mut plain = Vec::new();
    while !blocks.is_empty() {
        let block = Option::<&[u8]>::decode(&mut blocks)?.unwrap_or_default();
        if snap::raw::decompress_len(block)? > MAX_SNAPPY_BLOCK_BYTES {
            return Err("a block claims an impossible length".into());
        }
        plain.extend(snap::raw::Decoder::new().decompress_vec(block)?);
    }
    Ok(plain)
}

/// Checks the last seal and removes it. That seal covers the whole file, so the others need no
/// check.
fn strip_last_seal(bytes: &[u8]) -> Result<&[u8], &'static str> {
    let sealed = bytes.strip_suffix(SEAL_END).and_then(<[u8]>::split_last_chunk);
    let (contents, checksum) = sealed.ok_or("it is cut short")?;
    let is_intact = u64::from(adler2::adler32_slice(contents)) == u64::from_be_bytes(*checksum);
    is_intact.then_some(contents).ok_or("it fails its checksum")
}

/// Decodes what lies between a snapshot's header and its last seal.
pub fn parse(mut input: &[u8]) -> Result<Snapshot, Malformed> {
    let input = &mut input;
    let mut nodes = Nodes::default();
    for (session, timeout_ms) in Vec::<(SessionId, i32)>::decode(input)? {
        nodes.open_session(session, timeout_ms);
    }
    let acls = Vec::<(i64, Vec<Acl>)>::decode(input)?.into_iter().chain([(OPEN_ACL, Acl::open())]);
    let acls: HashMap<i64, Arc<[Acl]>> = acls.map(|(key, acl)| (key, acl.into())).collect();
    loop {
        // The root is written as the empty path, and the path "/" marks the end of the znodes.
        let path = match Cow::<str>::decode(input)? {
            path if path == "/" => return Ok(with_trailer(nodes, input)),
            path if path.is_empty() => "/".into(),
            path => path,
        };
        let data = Option::<&[u8]>::decode(input)?.map(Box::from);
        let acl = acls.get(&i64::decode(input)?).cloned();
        let meta = Meta {
            czxid: Decode::decode(input)?,
            mzxid: Decode::decode(input)?,
            ctime: Decode::decode(input)?,
            mtime: Decode::decode(input)?,
            version: Decode::decode(input)?,
            children_created: u32::decode(input)?.into(),
            aversion: Decode::decode(input)?,
            kind: owner::to_kind(Decode::decode(input)?),
            pzxid: Decode::decode(input)?,
        };
        nodes.insert(&path, Node { data, acl, meta });
    }
}

/// Reads the optional fields: a digest since ZooKeeper 3.6, and then the last zxid since 3.9.
/// Either can be turned off, so only their lengths tell them apart.
fn with_trailer(nodes: Nodes, trailer: &[u8]) -> Snapshot {
    let mut rest = trailer.get(SEAL_BYTES..).unwrap_or_default();
    let mut latest_zxid = nodes.latest_zxid();
    let mut digest = None;
    if let Some(mut field) = rest.split_off(..DIGEST_BYTES) {
        let zxid = Zxid::decode(&mut field).expect("the field is longer than a zxid");
        // The zxid is 0 if the server had applied nothing since it loaded its tree.
        if zxid > Zxid(0) {
            latest_zxid = latest_zxid.max(zxid);
            digest = Digest::parse(field).map(|digest| SnapshotDigest { zxid, digest });
        }
        rest = rest.get(SEAL_BYTES..).unwrap_or_default();
    }
    if let Ok(last) = Zxid::from_bytes(rest)
        && zxid::is_of_transaction(last)
    {
        latest_zxid = latest_zxid.max(last);
    }
    Snapshot { nodes, latest_zxid, digest }
}
