//! Clusters whose data a test backs up, restores or recovers.

use std::fs;
use std::io::Write;
use std::path::Path;

use paddock_server::{Config, LocalCluster};

use super::{Result, SHORT_SESSION, admin, soon};

/// Grants only a [`SHORT_SESSION`], so that a new cluster does not stay closed for long.
pub fn with_short_sessions(config: Config) -> Config {
    config.session_timeouts(SHORT_SESSION..=SHORT_SESSION)
}

/// Starts a cluster with short sessions, whose member `n` keeps its data in `data_dir/n`.
pub async fn start_in(data_dir: &Path, size: usize) -> Result<LocalCluster> {
    let builder = LocalCluster::builder(size)
        .data_dir(data_dir)
        .configure(|_, config| with_short_sessions(config));
    Ok(soon(builder.start()).await?)
}

pub async fn back_up(cluster: &LocalCluster, path: &Path) -> Result<()> {
    let mut file = fs::File::create(path)?;
    admin(cluster)?.backup(|part, _| file.write_all(part)).await?;
    Ok(())
}
