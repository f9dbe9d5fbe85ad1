//! Splits one of ZooKeeper's transaction logs into records, and tells a torn write from corruption.
//!
//! A log is a header and then records. ZooKeeper fills the file with zeros ahead of what it has
//! written, so a torn write is a record that runs out into that padding. Any other bad record is
//! corruption, and fails the import.

use std::path::Path;

use paddock_proto::{Decode, Malformed};

use super::error::ImportError;
use super::files::after_header;
use super::transaction::Transaction;

const MAGIC: &[u8; 4] = b"ZKLG";

/// The byte that ends every record.
pub const END_OF_RECORD: u8 = b'B';

/// How a log ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The last record was never finished, and so is left out.
    TornWrite,
}

/// One record, not yet checked.
pub struct Record<'a> {
    /// The Adler-32 of the payload.
    checksum: u64,
    pub payload: &'a [u8],
    end: u8,
}

impl<'a> Decode<'a> for Record<'a> {
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let checksum = u64::decode(input)?;
        let payload = Option::<&[u8]>::decode(input)?.unwrap_or_default();
        let end = u8::decode(input)?;
        Ok(Self { checksum, payload, end })
    }
}

impl Record<'_> {
    fn is_intact(&self) -> bool {
        self.end == END_OF_RECORD && self.checksum == u64::from(adler2::adler32_slice(self.payload))
    }

    /// Whether the payload starts with bytes that have the record's checksum and are followed by an
    /// end marker. If so, the record was written whole and its length is corrupt.
    fn ends_earlier(&self) -> bool {
        let mut checksum = adler2::Adler32::new();
        let mut summed = 0;
        for (at, byte) in self.payload.iter().enumerate() {
            if *byte == END_OF_RECORD {
                checksum.write_slice(&self.payload[summed..at]);
                summed = at;
                if u64::from(checksum.checksum()) == self.checksum {
                    return true;
                }
            }
        }
        false
    }
}

/// Passes each transaction in `bytes`, the contents of the log at `path`, to `visit`.
pub fn read(
    path: &Path,
    bytes: &[u8],
    mut visit: impl FnMut(Transaction<'_>) -> Result<(), ImportError>,
) -> Result<Ending, ImportError> {
    let damaged =
        |problem: &str| ImportError::BadLog { path: path.into(), problem: problem.into() };
    let mut rest = after_header(MAGIC, bytes).map_err(damaged)?;
    let padding = rest.iter().rev().take_while(|byte| **byte == 0).count();
    while rest.len() > padding {
        let offset = bytes.len() - rest.len();
        let bad_record = |problem| damaged(&format!("the record at byte {offset} {problem}"));
        let record = Record::decode(&mut rest)
            .map_err(|Malformed| bad_record("goes past the end of the file"))?;
        let ends_in_padding = record.end == 0 && rest.len() < padding;
        if ends_in_padding && !record.ends_earlier() {
            return Ok(Ending::TornWrite);
        }
        if !record.is_intact() {
            return Err(bad_record("fails its checksum"));
        }
        let transaction =
            Transaction::parse(record.payload).map_err(|Malformed| bad_record("has no header"))?;
        visit(transaction)?;
    }
    // A 32-bit checksum is stored in 64 bits, so it begins with zeros. A few trailing zeros are
    // therefore the start of a record that was cut off, and not padding.
    if (1..size_of::<u64>()).contains(&rest.len()) {
        return Err(damaged("it is cut short"));
    }
    Ok(Ending::Whole)
}
