//! The digest of the tree that ZooKeeper 3.6 and later write into transactions and snapshots.
//!
//! The digest is the sum of a CRC-32 for each znode, over its path, its data and its stat.
//! ZooKeeper's `DigestCalculator` defines it. ACLs and sessions are not covered.
//!
//! ZooKeeper hashes a path in the JVM's default charset, which no file records. So we keep two
//! sums: one for UTF-8, and one for the ASCII that Java before 18 uses when no locale is set.

use crc32fast::Hasher;
use paddock_proto::Decode;

use super::owner;
use crate::state::Meta;

/// The only version of the digest that any release of ZooKeeper has written.
const VERSION: i32 = 2;

/// The size of a stat as the digest covers it.
const STAT_BYTES: usize = 60;

/// A digest as ZooKeeper wrote it.
#[derive(Clone, Copy)]
pub struct Digest(u64);

impl Digest {
    /// Reads the digest at the start of `bytes`, unless there is none or its version is unknown.
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let (version, sum) = <(i32, u64)>::decode(&mut bytes).ok()?;
        (version == VERSION).then_some(Self(sum))
    }
}

/// Whether the digest covers a znode. Those below `/zookeeper` are left out, because they can
/// differ between servers.
pub fn covers(path: &str) -> bool {
    !path.starts_with("/zookeeper/")
}

/// The CRC of a znode's path and data, without its stat. Keeping this means that a change to a
/// parent's stat need not hash the parent's data again.
#[derive(Clone, Copy)]
pub struct PartialCrc {
    utf8: u32,
    ascii: u32,
}

impl PartialCrc {
    pub fn new(path: &str, data: Option<&[u8]>) -> Self {
        // ZooKeeper's name for the root is the empty path.
        let path = if path == "/" { "" } else { path };
        let crc = |path: &str| extend(crc32fast::hash(path.as_bytes()), data.unwrap_or_default());
        let utf8 = crc(path);
        // Java encodes any other character in ASCII as a question mark.
        let ascii =
            if path.is_ascii() { utf8 } else { crc(&path.replace(|c: char| !c.is_ascii(), "?")) };
        Self { utf8, ascii }
    }

    fn finish(self, meta: &Meta) -> TreeDigest {
        let stat = stat_bytes(meta);
        let utf8 = extend(self.utf8, &stat);
        let ascii = if self.ascii == self.utf8 { utf8 } else { extend(self.ascii, &stat) };
        TreeDigest { utf8: utf8.into(), ascii: ascii.into() }
    }
}

/// The digest of the tree that is being imported.
#[derive(Clone, Copy, Default)]
pub struct TreeDigest {
    utf8: u64,
    ascii: u64,
}

impl TreeDigest {
    pub fn add(&mut self, crc: PartialCrc, meta: &Meta) {
        let node = crc.finish(meta);
        self.utf8 = self.utf8.wrapping_add(node.utf8);
        self.ascii = self.ascii.wrapping_add(node.ascii);
    }

    pub fn remove(&mut self, crc: PartialCrc, meta: &Meta) {
        let node = crc.finish(meta);
        self.utf8 = self.utf8.wrapping_sub(node.utf8);
        self.ascii = self.ascii.wrapping_sub(node.ascii);
    }

    pub fn matches(self, Digest(written): Digest) -> bool {
        written == self.utf8 || written == self.ascii
    }

    /// Whether the two sums differ, which they do if some path is not ASCII.
    pub fn depends_on_charset(self) -> bool {
        self.utf8 != self.ascii
    }
}

/// Continues a CRC over more bytes.
fn extend(crc: u32, bytes: &[u8]) -> u32 {
    let mut hasher = Hasher::new_with_initial(crc);
    hasher.update(bytes);
    hasher.finalize()
}

/// Lays out a stat as `DigestCalculator` does.
fn stat_bytes(meta: &Meta) -> [u8; STAT_BYTES] {
    let mut bytes = [0; STAT_BYTES];
    bytes[..8].copy_from_slice(&meta.czxid.0.to_be_bytes());
    bytes[8..16].copy_from_slice(&meta.mzxid.0.to_be_bytes());
    bytes[16..24].copy_from_slice(&meta.pzxid.0.to_be_bytes());
    bytes[24..32].copy_from_slice(&meta.ctime.to_be_bytes());
    bytes[32..40].copy_from_slice(&meta.mtime.to_be_bytes());
    bytes[40..44].copy_from_slice(&meta.version.to_be_bytes());
    // The cversion that ZooKeeper stores counts creates only.
    bytes[44..48].copy_from_slice(&(meta.children_created as u32).to_be_bytes());
    bytes[48..52].copy_from_slice(&meta.aversion.to_be_bytes());
    bytes[52..].copy_from_slice(&owner::from_kind(meta.kind).to_be_bytes());
    bytes
}
