//! Finds the files that hold ZooKeeper's latest state.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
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
    /// The latest epoch that the server took part in. A standalone one has none.
    pub latest_epoch: Option<u64>,
}

impl Files {
    pub fn find(snapshots: &Path, logs: &Path) -> Result<Self, ImportError> {
        let snapshot_dir = version_dir(snapshots)?;
        let snapshot = named("snapshot.", &snapshot_dir)?.pop_last();
        let snapshot = snapshot.ok_or_else(|| ImportError::NoSnapshot { dir: snapshots.into() })?;
        let mut all = named("log.", &version_dir(logs)?)?;
        if all.is_empty() {
            return Err(ImportError::NoLogs { dir: logs.into() });
        }
        // A log is named after its first transaction.
        let first = all.range(..=snapshot.0).next_back().map_or(Zxid(0), |(first, _)| *first);
        let logs = all.split_off(&first).into_values().collect();
        let current_epoch = read_epoch(&snapshot_dir.join("currentEpoch"))?;
        let accepted_epoch = read_epoch(&snapshot_dir.join("acceptedEpoch"))?;
        Ok(Self { snapshot, logs, latest_epoch: current_epoch.max(accepted_epoch) })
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

/// The `version-2` in `dir`, or `dir` itself if it has none.
fn version_dir(dir: &Path) -> Result<PathBuf, ImportError> {
    let inner = dir.join("version-2");
    match fs::symlink_metadata(&inner) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(dir.into()),
        found => Ok(found.doing("look into", dir).map(|_| inner)?),
    }
}

/// An epoch is only ever grounds for a warning, so a file that holds no number counts as absent.
fn read_epoch(path: &Path) -> Result<Option<u64>, ImportError> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => Ok(String::from_utf8_lossy(&bytes.doing("read", path)?).trim().parse().ok()),
    }
}

/// The files in `dir` whose names are `prefix` and a zxid.
fn named(prefix: &str, dir: &Path) -> Result<BTreeMap<Zxid, PathBuf>, ImportError> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(dir).doing("list", dir)? {
        let path = entry.doing("list", dir)?.path();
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
