//! Finds the files that hold ZooKeeper's latest state.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use paddock_proto::{Decode, Zxid};

use super::ImportError;
use crate::storage::Doing;

const FORMAT: i32 = 2;

pub struct Files {
    /// The newest, with the last zxid that it is sure to show.
    pub snapshot: (Zxid, PathBuf),
    /// Those that may hold later transactions, oldest first.
    pub logs: Vec<PathBuf>,
}

impl Files {
    pub fn find(snapshots: &Path, logs: &Path) -> Result<Self, ImportError> {
        let snapshot = named("snapshot.", snapshots)?.pop_last();
        let snapshot = snapshot.ok_or_else(|| ImportError::NoSnapshot { dir: snapshots.into() })?;
        let mut all = named("log.", logs)?;
        if all.is_empty() {
            return Err(ImportError::NoLogs { dir: logs.into() });
        }
        // A log is named after its first transaction.
        let first = all.range(..=snapshot.0).next_back().map_or(Zxid(0), |(first, _)| *first);
        Ok(Self { snapshot, logs: all.split_off(&first).into_values().collect() })
    }
}

/// Takes the header off a file, if it is one of this kind in the format of ZooKeeper 3.4 to 3.9.
pub fn after_header<'a>(magic: &[u8; 4], bytes: &'a [u8]) -> Result<&'a [u8], &'static str> {
    let mut rest = bytes.strip_prefix(magic).ok_or("it does not begin with ZooKeeper's header")?;
    match <(i32, u64)>::decode(&mut rest) {
        Ok((FORMAT, _database)) => Ok(rest),
        _ => Err("its header is cut short, or names an unknown format"),
    }
}

/// The files whose names are `prefix` and a zxid, in `dir` or its `version-2`.
fn named(prefix: &str, dir: &Path) -> Result<BTreeMap<Zxid, PathBuf>, ImportError> {
    let dir = Some(dir.join("version-2")).filter(|inner| inner.is_dir()).unwrap_or(dir.into());
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(&dir).doing("list", &dir)? {
        let path = entry.doing("list", &dir)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let digits = name
            .strip_prefix(prefix)
            .map(|rest| rest.trim_end_matches(".gz").trim_end_matches(".snappy"));
        if let Some(Ok(zxid)) = digits.map(|digits| u64::from_str_radix(digits, 16)) {
            files.insert(Zxid(zxid), path);
        }
    }
    Ok(files)
}
