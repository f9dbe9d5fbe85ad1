//! The checksummed record that all files are made of, and the preamble that opens each file.
//!
//! A record is five little-endian `u32`s and a payload:
//!
//! | field | meaning |
//! |---|---|
//! | mark | the low half of the file's salt |
//! | length | of the payload |
//! | durable | the file was synced up to this offset before the record was written |
//! | payload checksum | CRC-32 |
//! | header checksum | CRC-32 of the file's salt, the record's offset and the four fields above |
//!
//! The salt and offset tie a record to its place, so that a copy inside a client's data, or in
//! another file, is never taken for one. The mark makes it quick and sure to search for headers
//! among old bytes, where a checksum alone would now and then match by chance.

use std::path::Path;

use super::StorageError;

/// The format of the files that this build writes. Each only adds to the one before, so all are read.
pub const FORMAT_VERSION: u32 = 2;

pub const HEADER_BYTES: usize = 20;
pub const PREAMBLE_BYTES: usize = 12;

const MAGIC: &[u8; 8] = b"paddock\n";

pub fn preamble() -> Vec<u8> {
    [MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes()].concat()
}

pub fn check_preamble(path: &Path, bytes: &[u8]) -> Result<(), StorageError> {
    let version = bytes.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk);
    match version.map(|version| u32::from_le_bytes(*version)) {
        Some(1..=FORMAT_VERSION) => Ok(()),
        Some(version) => Err(StorageError::UnknownFormat { path: path.into(), version }),
        None => Err(StorageError::damaged(path, "it does not begin as Paddock's files do")),
    }
}

/// Where a record lies.
#[derive(Clone, Copy)]
pub struct Place {
    pub salt: u64,
    pub offset: u64,
}

pub struct Header {
    pub length: usize,
    pub durable: u32,
    payload_checksum: u32,
}

impl Header {
    pub fn vouches_for(&self, payload: &[u8]) -> bool {
        payload.len() == self.length && crc32fast::hash(payload) == self.payload_checksum
    }
}

impl Place {
    /// Appends a record for this place, whose payload `fill` appends.
    pub fn put(self, out: &mut Vec<u8>, durable: u32, fill: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        out.resize(start + HEADER_BYTES, 0);
        fill(out);
        let (header, payload) = out[start..].split_at_mut(HEADER_BYTES);
        let fields = [self.salt as u32, payload.len() as u32, durable, crc32fast::hash(payload)]
            .map(u32::to_le_bytes);
        header[..16].copy_from_slice(fields.as_flattened());
        header[16..].copy_from_slice(&self.checksum(fields.as_flattened()).to_le_bytes());
    }

    /// The header at the front of `bytes`, if it was written for this place.
    pub fn header(self, bytes: &[u8]) -> Option<Header> {
        let (fields, _) = bytes.get(..HEADER_BYTES)?.as_chunks();
        let [mark, length, durable, payload_checksum, checksum] =
            <[[u8; 4]; 5]>::try_from(fields).ok()?.map(u32::from_le_bytes);
        // Zeros are unwritten space, even at the rare place where their checksum is zero too.
        let written =
            mark == self.salt as u32 && durable != 0 && checksum == self.checksum(&bytes[..16]);
        written.then_some(Header { length: length as usize, durable, payload_checksum })
    }

    /// The record at the front of `bytes`, if it is whole.
    pub fn record(self, bytes: &[u8]) -> Option<(Header, &[u8])> {
        let header = self.header(bytes)?;
        let payload = bytes[HEADER_BYTES..].get(..header.length)?;
        header.vouches_for(payload).then_some((header, payload))
    }

    fn checksum(self, fields: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update([self.salt, self.offset].map(u64::to_le_bytes).as_flattened());
        hasher.update(fields);
        hasher.finalize()
    }
}
