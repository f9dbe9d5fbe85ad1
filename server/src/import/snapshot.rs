//! Reads one of ZooKeeper's snapshots.

use std::borrow::Cow;
use std::error::Error;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use paddock_proto::{Acl, Decode, Malformed, SessionId, Zxid};

use super::digest::Digest;
use super::files::after_header;
use super::nodes::{Node, Nodes};
use super::{ImportError, owner, zxid};
use crate::state::Meta;

/// The key that stands for the open ACL, which is not in the table.
const OPEN_ACL: i64 = -1;

/// The string "/", which follows each checksum.
const SEAL_END: &[u8] = b"\0\0\0\x01/";
const SEAL_BYTES: usize = size_of::<u64>() + SEAL_END.len();

/// A zxid, a version and the digest itself.
const DIGEST_BYTES: usize = 20;

/// The Java library's own framing: this, two version numbers, and blocks that each have a length.
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";

/// The library writes 32 KiB. A damaged length would be allocated.
const MAX_SNAPPY_BLOCK_BYTES: usize = 16 << 20;

type Problem = Box<dyn Error>;

pub struct Snapshot {
    pub nodes: Nodes,
    /// The last transaction that the file shows to have happened.
    pub latest: Zxid,
    /// The last transaction that had been applied when the nodes were all written, and the digest of
    /// ZooKeeper's tree at that point.
    pub digest: Option<(Zxid, Digest)>,
}

pub fn read(path: &Path, bytes: Vec<u8>) -> Result<Snapshot, ImportError> {
    let snapshot = decompress(path, bytes)
        .and_then(|bytes| Ok(parse(after_header(b"ZKSN", unsealed(&bytes)?)?)?));
    snapshot.map_err(|problem| ImportError::BadSnapshot {
        path: path.into(),
        problem: problem.to_string(),
    })
}

fn decompress(path: &Path, bytes: Vec<u8>) -> Result<Vec<u8>, Problem> {
    let mut plain = Vec::new();
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("gz") => _ = flate2::read::MultiGzDecoder::new(&bytes[..]).read_to_end(&mut plain)?,
        Some("snappy") => {
            let mut blocks = bytes.strip_prefix(SNAPPY_MAGIC).ok_or("it has no Snappy header")?;
            <(i32, i32)>::decode(&mut blocks)?;
            while !blocks.is_empty() {
                let block: Option<&[u8]> = Decode::decode(&mut blocks)?;
                let block = block.unwrap_or_default();
                if snap::raw::decompress_len(block)? > MAX_SNAPPY_BLOCK_BYTES {
                    return Err("a block claims an impossible length".into());
                }
                plain.extend(snap::raw::Decoder::new().decompress_vec(block)?);
            }
        }
        _ => return Ok(bytes),
    }
    Ok(plain)
}

/// A snapshot has one to three seals, and the last covers all that is before it.
fn unsealed(bytes: &[u8]) -> Result<&[u8], &'static str> {
    let sealed = bytes.strip_suffix(SEAL_END).and_then(<[u8]>::split_last_chunk);
    let (contents, checksum) = sealed.ok_or("it is cut short")?;
    let is_intact = u64::from(adler2::adler32_slice(contents)) == u64::from_be_bytes(*checksum);
    is_intact.then_some(contents).ok_or("it fails its checksum")
}

pub fn parse(mut input: &[u8]) -> Result<Snapshot, Malformed> {
    let input = &mut input;
    let mut nodes = Nodes::default();
    for (session, timeout_ms) in Vec::<(SessionId, i32)>::decode(input)? {
        nodes.open_session(session, timeout_ms);
    }
    let acls = Vec::<(i64, Vec<Acl>)>::decode(input)?.into_iter().chain([(OPEN_ACL, Acl::open())]);
    let acls: HashMap<i64, Arc<[Acl]>> = acls.map(|(key, acl)| (key, acl.into())).collect();
    loop {
        // The root is written as the empty path, and its usual one ends the list.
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

/// Reads what follows the nodes: a digest since ZooKeeper 3.6, and then the last zxid since 3.9.
/// Each follows a seal, and each can be turned off, so only their lengths tell them apart.
fn with_trailer(nodes: Nodes, trailer: &[u8]) -> Snapshot {
    let mut rest = trailer.get(SEAL_BYTES..).unwrap_or_default();
    let mut digest = None;
    let mut zxids = Vec::new();
    if let Some(mut field) = rest.split_off(..DIGEST_BYTES) {
        // The zxid is 0 if the server had applied nothing since it loaded its tree.
        let zxid = Zxid::decode(&mut field).ok().filter(|zxid| *zxid > Zxid(0));
        digest = zxid.zip(Digest::parse(field));
        zxids.extend(zxid);
        rest = rest.get(SEAL_BYTES..).unwrap_or_default();
    }
    zxids.extend(Zxid::from_bytes(rest).ok().filter(|last| zxid::is_of_transaction(*last)));
    let latest = zxids.into_iter().fold(nodes.latest_zxid(), Zxid::max);
    Snapshot { nodes, latest, digest }
}
