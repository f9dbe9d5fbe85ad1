//! The commands that look at locks, and take them away.

use anyhow::{Result, ensure};
use clap::Subcommand;
use paddock_client::{Client, Contender};
use serde_json::{Map, Value, json};

use crate::output::Printer;

#[derive(Subcommand)]
pub enum Command {
    /// Show who holds and who waits for each lock at or below a path
    Locks {
        #[arg(default_value = "/")]
        path: String,
    },
    /// Take a lock away from its holders. The next one may begin before they have stopped
    Unlock {
        path: String,
        /// Only from the holder with this fencing token
        #[arg(long)]
        token: Option<u64>,
    },
}

impl Command {
    pub async fn run(self, client: &Client, printer: Printer) -> Result<()> {
        match self {
            Self::Locks { path } => {
                let locks = client.locks(&path).await?;
                let fields: Map<_, _> = locks
                    .iter()
                    .map(|(path, queue)| (path.clone(), queue.iter().map(fields).collect()))
                    .collect();
                let lines = locks.iter().flat_map(|(path, queue)| {
                    std::iter::once(path.clone())
                        .chain(queue.iter().map(|contender| format!("  {}", line(contender))))
                });
                Ok(printer.print(fields.into(), lines)?)
            }
            Self::Unlock { path, token } => {
                let mut released = Vec::new();
                for holder in client.contenders(&path).await? {
                    let is_meant = holder.holds && token.is_none_or(|token| token == holder.token);
                    ensure!(
                        !(is_meant && holder.is_foreign && released.is_empty()),
                        "{:?} is first in line, but is no lock's node; remove it with `paddock delete` if you mean to",
                        holder.path
                    );
                    if is_meant && !holder.is_foreign && client.force_release(&holder).await? {
                        released.push(holder);
                    }
                }
                ensure!(
                    !released.is_empty(),
                    "{path:?} has no {}holder",
                    if token.is_some() { "such " } else { "" }
                );
                let lines = released
                    .iter()
                    .map(|holder| format!("released token {} of {}", holder.token, holder.label));
                Ok(printer.print(released.iter().map(fields).collect(), lines)?)
            }
        }
    }
}

fn line(contender: &Contender) -> String {
    let role = if contender.holds { "holds" } else { "waits" };
    let side = if contender.shared { "shared" } else { "" };
    let since = humantime::format_rfc3339_seconds(contender.since);
    format!("{role} {side:6}  token {}  since {since}  {}", contender.token, contender.label)
}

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
