//! Checks that a data directory is not another server's or ZooKeeper's. Nothing here locks or
//! writes.

use std::path::Path;

use paddock_platform::Disk;

use super::error::{Doing, StorageError};
use super::file::{BlockingFile, unless_not_found};
use super::identity::Identity;
use super::layout::{BOOTSTRAP_SNAPSHOT, FOLDER, IDENTITY, ZOOKEEPER_FOLDER};
use crate::config::Config;

/// Refuses the configured directories unless they are this server's own, or are free to become so.
pub fn check(config: &Config) -> Result<(), StorageError> {
    let disk = &*config.platform.disk;
    let folder = config.data_dir.join(FOLDER);
    if let Some(file) = BlockingFile::open_if_found(disk, folder.join(IDENTITY))? {
        return check_identity(&Identity::read(&file)?, config);
    }
    // A bootstrap snapshot shows that ZooKeeper's files have been imported. They need not even be
    // readable any more.
    if BlockingFile::open_if_found(disk, folder.join(BOOTSTRAP_SNAPSHOT))?.is_some() {
        return Ok(());
    }
    // Starting with an empty tree beside ZooKeeper's data would look like the loss of that data.
    if has_zookeeper_files(disk, &config.data_dir)? || has_zookeeper_files(disk, config.log_dir())?
    {
        return Err(StorageError::ZooKeeperData {
            path: config.data_dir.clone(),
            logs: config.log_dir.clone(),
        });
    }
    Ok(())
}

/// Refuses an identity that is not the configured server's.
pub fn check_identity(identity: &Identity, config: &Config) -> Result<(), StorageError> {
    let owner = identity.member.server;
    if owner != config.id {
        let path = config.data_dir.clone();
        return Err(StorageError::WrongServer { path, owner, id: config.id });
    }
    Ok(())
}

fn has_zookeeper_files(disk: &dyn Disk, root: &Path) -> Result<bool, StorageError> {
    let folder = root.join(ZOOKEEPER_FOLDER);
    let names = unless_not_found(disk.list(&folder)).doing("list", &folder)?;
    Ok(names.is_some_and(|names| !names.is_empty()))
}
