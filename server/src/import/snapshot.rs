//! Reads one of ZooKeeper's snapshots.

use std::borrow::Cow;
use std::error::Error;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use paddock_proto::{Acl, Decode, Malformed, SessionId};

use super::ImportError;
use super::files::after_header;
use super::nodes::{Node, Nodes};
use crate::state::{Kind, Meta};

/// The key that stands for the open ACL, which is not in the table.
const OPEN_ACL: i64 = -1;

/// What the owner field holds for the kinds of node that have no owner.
const CONTAINER: u64 = 1 << 63;
const TTL_MARK: u64 = 0xff_0000;
const TTL_BITS: u32 = 40;

/// The string "/", which follows each checksum.
const SEAL_END: &[u8] = b"\0\0\0\x01/";

/// The Java library's own framing: this, two version numbers, and blocks that each have a length.
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";

/// The library writes 32 KiB. A damaged length would be allocated.
const MAX_SNAPPY_BLOCK_BYTES: usize = 16 << 20;

type Problem = Box<dyn Error>;

pub fn read(path: &Path, bytes: Vec<u8>) -> Result<Nodes, ImportError> {
    let nodes = decompress(path, bytes)
        .and_then(|bytes| Ok(parse(after_header(b"ZKSN", unsealed(&bytes)?)?)?));
    nodes.map_err(|problem| ImportError::BadSnapshot {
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

pub fn parse(mut input: &[u8]) -> Result<Nodes, Malformed> {
    let input = &mut input;
    let _sessions_and_timeouts = Vec::<(SessionId, i32)>::decode(input)?;
    let acls = Vec::<(i64, Vec<Acl>)>::decode(input)?.into_iter().chain([(OPEN_ACL, Acl::open())]);
    let acls: HashMap<i64, Arc<[Acl]>> = acls.map(|(key, acl)| (key, acl.into())).collect();
    let mut nodes = Nodes::default();
    loop {
        // The root is written as the empty path, and its usual one ends the list.
        let path = match Cow::<str>::decode(input)? {
            path if path == "/" => return Ok(nodes),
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
            kind: kind(Decode::decode(input)?),
            pzxid: Decode::decode(input)?,
        };
        nodes.insert(&path, Node { data, acl, meta });
    }
}

fn kind(owner: u64) -> Kind {
    match owner {
        0 => Kind::Persistent,
        CONTAINER => Kind::Container,
        _ if owner >> TTL_BITS == TTL_MARK => {
            Kind::Ttl { millis: (owner % (1 << TTL_BITS)) as i64 }
        }
        _ => Kind::Ephemeral(SessionId(owner)),
    }
}
