//! The checksummed record that the WAL and the immutable files are made of.
//!
//! A record is five little-endian `u32`s and a payload:
//!
//! | field | meaning |
//! |---|---|
//! | mark | the low half of the file's salt |
//! | length | of the payload |
//! | durable | the file was fsynced up to this offset before the record was written |
//! | payload checksum | CRC-32 |
//! | header checksum | CRC-32 of the file's salt, the record's offset and the four fields above |
//!
//! The salt and the offset tie a record to its place. So a copy of a record is never taken for a
//! real one, whether the copy is inside a client's data, in another file or in a recycled segment.
//!
//! Recovery tries every byte of a segment's tail for a header. The mark makes that search quick,
//! and makes it sure: among millions of tries, a 32-bit checksum alone would now and then match by
//! chance.

/// The format of the files that this build writes. Each format only adds to the one before it, so
/// this build reads them all.
pub const FORMAT_VERSION: u32 = 2;

pub const HEADER_BYTES: usize = 20;

/// The header's checksum covers the fields before it, which take this many bytes.
const CHECKED_BYTES: usize = 16;

/// Where a record lies: in the file with this salt, at this offset.
#[derive(Clone, Copy)]
pub struct Place {
    pub salt: u64,
    pub offset: u64,
}

/// A header that has passed its checksum. The module's table describes the fields.
pub struct Header {
    pub length: usize,
    pub durable: u32,
    payload_checksum: u32,
}

impl Header {
    /// Whether `payload` is the whole and unchanged payload that this header was written for.
    pub fn matches(&self, payload: &[u8]) -> bool {
        payload.len() == self.length && crc32fast::hash(payload) == self.payload_checksum
    }
}

impl Place {
    /// Appends a record for this place to `out`. `fill` appends the payload, which saves a copy.
    pub fn put(self, out: &mut Vec<u8>, durable: u32, fill: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        out.resize(start + HEADER_BYTES, 0);
        fill(out);
        let (header, payload) = out[start..].split_at_mut(HEADER_BYTES);
        let fields = [self.salt as u32, payload.len() as u32, durable, crc32fast::hash(payload)]
            .map(u32::to_le_bytes);
        header[..CHECKED_BYTES].copy_from_slice(fields.as_flattened());
        header[CHECKED_BYTES..]
            .copy_from_slice(&self.checksum(fields.as_flattened()).to_le_bytes());
    }

    /// The header at the front of `bytes`, if it was written for this place.
    pub fn header(self, bytes: &[u8]) -> Option<Header> {
        let (fields, _) = bytes.get(..HEADER_BYTES)?.as_chunks();
        let [mark, length, durable, payload_checksum, checksum] =
            <[[u8; 4]; 5]>::try_from(fields).ok()?.map(u32::from_le_bytes);
        // No record has a `durable` offset of zero. That check keeps unwritten space from passing
        // for a header, even at the rare place where the checksum of zeros is zero too.
        let is_valid = mark == self.salt as u32
            && durable != 0
            && checksum == self.checksum(&bytes[..CHECKED_BYTES]);
        is_valid.then_some(Header { length: length as usize, durable, payload_checksum })
    }

    /// The header and the payload at the front of `bytes`, if both pass their checksums.
    pub fn record(self, bytes: &[u8]) -> Option<(Header, &[u8])> {
        let header = self.header(bytes)?;
        let payload = bytes[HEADER_BYTES..].get(..header.length)?;
        header.matches(payload).then_some((header, payload))
    }

    fn checksum(self, fields: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update([self.salt, self.offset].map(u64::to_le_bytes).as_flattened());
        hasher.update(fields);
        hasher.finalize()
    }
}
