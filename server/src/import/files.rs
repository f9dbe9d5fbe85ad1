//! Finds the files that hold ZooKeeper's latest state.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use paddock_proto::{Decode, Zxid};

use super::error::ImportError;
use crate::storage::Doing;

/// The version in the header of every snapshot and log of ZooKeeper 3.4 to 3.9.
const FORMAT: i32 = 2;

pub struct Files {
    /// The newest snapshot.
    pub snapshot: PathBuf,
    /// The zxid in the snapshot's name. The snapshot shows every transaction up to this one.
    pub snapshot_zxid: Zxid,
    /// The logs that may hold later transactions, oldest first. There is at least one.
    pub logs: Vec<PathBuf>,
    /// The latest epoch that the server took part in. A standalone server has none.
    pub latest_epoch: Option<u64>,
}

impl Files {
    pub fn find(data_dir: &Path, log_dir: &Path) -> Result<Self, ImportError> {
        let snapshot_dir = version_dir(data_dir)?;
        let Some((snapshot_zxid, snapshot)) = named("snapshot.", &snapshot_dir)?.pop_last() else {
            return Err(ImportError::NoSnapshot { dir: data_dir.into() });
        };

        let mut all_logs = named("log.", &version_dir(log_dir)?)?;
        if all_logs.is_empty() {
            return Err(ImportError::NoLogs { dir: log_dir.into() });
        }
        // A log is named after its first transaction, so the last log that begins at or before the
        // snapshot is the first one that we need.
        let first = all_logs.range(..=snapshot_zxid).next_back().map_or(Zxid(0), |(zxid, _)| *zxid);
        let logs = all_logs.split_off(&first).into_values().collect();

        let current_epoch = read_epoch(&snapshot_dir.join("currentEpoch"))?;
        let accepted_epoch = read_epoch(&snapshot_dir.join("acceptedEpoch"))?;
        Ok(Self { snapshot, snapshot_zxid, logs, latest_epoch: current_epoch.max(accepted_epoch) })
    }
}

/// Checks that a file's header has this `magic` and a known format, and returns what follows it.
pub fn after_header<'a>(magic: &[u8; 4], bytes: &'a [u8]) -> Result<&'a [u8], &'static str> {
    let mut rest = bytes.strip_prefix(magic).ok_or("it does not begin with ZooKeeper's header")?;
    match <(i32, u64)>::decode(&mut rest) {
        Ok((FORMAT, _database)) => Ok(rest),
        _ => Err("its header is cut short, or names an unknown format"),
    }
}

/// The directory `version-2` in `dir`, or `dir` itself if it has none. Any error but "not found" is
/// reported, so that a directory that cannot be reached is not taken for an empty one.
fn version_dir(dir: &Path) -> Result<PathBuf, ImportError> {
    let inner = dir.join("version-2");
    match fs::symlink_metadata(&inner) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(dir.into()),
        found => {
            found.doing("look into", dir)?;
            Ok(inner)
        }
    }
}

/// Reads a file that holds an epoch. An epoch is only ever grounds for a warning, so a file that
/// holds no number counts as absent.
fn read_epoch(path: &Path) -> Result<Option<u64>, ImportError> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => Ok(String::from_utf8_lossy(&bytes.doing("read", path)?).trim().parse().ok()),
    }
}

/// The files in `dir` whose names are `prefix`, a zxid in hex, and perhaps a suffix for
/// compression.
fn named(prefix: &str, dir: &Path) -> Result<BTreeMap<Zxid, PathBuf>, ImportError> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(dir).doing("list", dir)? {
        let path = entry.doing("list", dir)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(rest) = name.strip_prefix(prefix) else { continue };
        let digits = rest.trim_end_matches(".gz").trim_end_matches(".snappy");
        if let Ok(zxid) = u64::from_str_radix(digits, 16) {
            files.insert(Zxid(zxid), path);
        }
    }
    Ok(files)
}
