//! `paddock locks` and `paddock unlock`, which list locks and release them by force.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use clap::Subcommand;
use paddock_client::{Client, Contender, SuspectedWait, suspected_deadlocks};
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
    let locks = client.locks(root).await?;
    let now = SystemTime::now();
    let rings = suspected_deadlocks(&locks, now);
    let in_rings: BTreeSet<_> = rings.iter().flatten().map(|wait| &wait.waiter.path).collect();

    let mut queues = Map::new();
    let mut lines = Vec::new();
    for (path, queue) in &locks {
        let with_suspicion = |contender: &Contender| {
            let mut fields = fields(contender);
            fields["suspected_deadlock"] = in_rings.contains(&contender.path).into();
            fields
        };
        queues.insert(path.clone(), queue.iter().map(with_suspicion).collect());
        lines.push(path.clone());
        lines.extend(queue.iter().map(|contender| format!("  {}", line(contender, now))));
    }
    for ring in &rings {
        lines.push("suspected deadlock, unless these holders are at work in other tasks:".into());
        lines.extend(ring.iter().map(|SuspectedWait { lock, waiter, holder }| {
            format!("  {} waits for {lock}, which {} holds", waiter.label, holder.label)
        }));
    }
    Ok(printer.print(queues.into(), lines)?)
}

/// Releases the lock's holders by force, or only the holder that has `token`.
async fn unlock(client: &Client, path: &str, token: Option<u64>, printer: Printer) -> Result<()> {
    let is_meant = |contender: &Contender| {
        contender.holds
            && token.is_none_or(|token| (contender.token..=contender.last_token).contains(&token))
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
pub fn line(contender: &Contender, now: SystemTime) -> String {
    let Some(kind) = contender.kind else {
        return format!(
            "{:?} is no lock's node, but its name ends in ten digits, so it stands in this queue",
            contender.path
        );
    };
    let role = if contender.holds { "holds" } else { "waits" };
    let elapsed = now.duration_since(contender.held_since.unwrap_or(contender.since));
    let elapsed = Duration::from_secs(elapsed.unwrap_or_default().as_secs());
    let elapsed = humantime::format_duration(elapsed).to_string();
    format!(
        "{role} for {elapsed:7}  {:6}  token {}  {}",
        kind.to_string(),
        contender.token,
        contender.label
    )
}

/// Describes a contender as JSON.
fn fields(contender: &Contender) -> Value {
    json!({
        "holds": contender.holds,
        "kind": contender.kind.map(|kind| kind.name()),
        "shared": contender.shared,
        "token": contender.token,
        "since": humantime::format_rfc3339_millis(contender.since).to_string(),
        "held_since": contender.held_since.map(|at| humantime::format_rfc3339_millis(at).to_string()),
        "label": contender.label,
        "session": contender.session,
        "node": contender.path,
    })
}
