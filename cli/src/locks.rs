//! `paddock locks` and `paddock unlock`, which list locks and release them by force.

use anyhow::{Result, ensure};
use clap::Subcommand;
use paddock_client::{Client, Contender};
use serde_json::{Map, Value, json};

use crate::output::Printer;

#[derive(Subcommand)]
pub enum Command {
    /// Show who holds and who waits for each lock at or below a path
    Locks {
        /// The path at and below which to look for locks
        #[arg(default_value = "/")]
        path: String,
    },
    /// Take a lock away from its holders. The next holder may start before they have stopped
    Unlock {
        /// The lock's path
        path: String,
        /// Release only the holder that has this fencing token
        #[arg(long)]
        token: Option<u64>,
    },
}

impl Command {
    pub async fn run(self, client: &Client, printer: Printer) -> Result<()> {
        match self {
            Self::Locks { path } => list(client, &path, printer).await,
            Self::Unlock { path, token } => unlock(client, &path, token, printer).await,
        }
    }
}

async fn list(client: &Client, root: &str, printer: Printer) -> Result<()> {
    let mut queues = Map::new();
    let mut lines = Vec::new();
    for (path, queue) in client.locks(root).await? {
        queues.insert(path.clone(), queue.iter().map(fields).collect());
        lines.push(path);
        lines.extend(queue.iter().map(|contender| format!("  {}", line(contender))));
    }
    Ok(printer.print(queues.into(), lines)?)
}

/// Releases the lock's holders by force, or only the holder that has `token`.
async fn unlock(client: &Client, path: &str, token: Option<u64>, printer: Printer) -> Result<()> {
    let is_meant = |contender: &Contender| {
        contender.holds && token.is_none_or(|token| token == contender.token)
    };
    let mut released = Vec::new();
    for holder in client.contenders(path).await?.into_iter().filter(is_meant) {
        if holder.is_foreign {
            // No lock created this znode, so it may hold someone's data, and is never deleted here.
            ensure!(
                !released.is_empty(),
                "{:?} is first in line, but is no lock's node; remove it with `paddock delete` if \
                 you mean to",
                holder.path
            );
        } else if client.force_release(&holder).await? {
            released.push(holder);
        }
    }
    let such = if token.is_some() { "such " } else { "" };
    ensure!(!released.is_empty(), "{path:?} has no {such}holder");
    let lines = released
        .iter()
        .map(|holder| format!("released token {} of {}", holder.token, holder.label));
    Ok(printer.print(released.iter().map(fields).collect(), lines)?)
}

/// Describes a contender as a line of text.
fn line(contender: &Contender) -> String {
    let role = if contender.holds { "holds" } else { "waits" };
    let side = if contender.shared { "shared" } else { "" };
    let since = humantime::format_rfc3339_seconds(contender.since);
    format!("{role} {side:6}  token {}  since {since}  {}", contender.token, contender.label)
}

/// Describes a contender as JSON.
fn fields(contender: &Contender) -> Value {
    json!({
        "holds": contender.holds,
        "shared": contender.shared,
        "token": contender.token,
        "since": humantime::format_rfc3339_millis(contender.since).to_string(),
        "label": contender.label,
        "session": contender.session,
        "node": contender.path,
    })
}
