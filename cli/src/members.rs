//! `paddock member` and `paddock leader`, which change the membership and transfer leadership.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Subcommand;
use paddock_client::{Admin, ClusterStatus, MemberStatus, Order};
use serde_json::json;

use crate::exit::Unfinished;
use crate::output::{Printer, Progress, print_error};
use crate::status::table;

const POLL_EVERY: Duration = Duration::from_millis(100);
const CATCH_UP_WITHIN: Duration = Duration::from_secs(600);

#[derive(Subcommand)]
pub enum Command {
    /// List or change the members
    #[command(subcommand)]
    Member(MemberCommand),
    /// Change the leader
    #[command(subcommand)]
    Leader(LeaderCommand),
}

#[derive(Subcommand)]
pub enum MemberCommand {
    /// List the members
    List,
    /// Add a running server to the cluster, and wait until it has caught up
    Add {
        /// The server's number
        id: u64,
        /// The host:port on which the server listens for other members. This is needed unless their
        /// configuration lists the server
        address: Option<String>,
        /// Add the server as an observer, which serves clients but never votes or slows a write
        #[arg(long)]
        observer: bool,
    },
    /// Remove a server from the cluster, unless the other members would then have no quorum
    Remove {
        /// The server's number
        id: u64,
    },
    /// Make an observer a voting member
    Promote {
        /// The observer's number
        id: u64,
    },
}

#[derive(Subcommand)]
pub enum LeaderCommand {
    /// Transfer leadership to another member
    Transfer {
        /// The new leader's number. By default the most up-to-date member is chosen
        id: Option<u64>,
    },
}

impl Command {
    pub async fn run(self, admin: &Admin, printer: Printer) -> Result<()> {
        match self {
            Self::Member(MemberCommand::List) => {
                return print_members(&admin.members().await?, printer);
            }
            Self::Member(MemberCommand::Add { id, address, observer }) => {
                admin.manage(Order::Add { server: id, address, is_observer: observer }).await?;
                tokio::time::timeout(CATCH_UP_WITHIN, until_caught_up(admin, id))
                    .await
                    .unwrap_or(Err(anyhow!("server {id} is a member, but has not caught up")))
                    .context(Unfinished)?;
                eprintln!(
                    "List server {id} in every member's zoo.cfg before that member next starts."
                );
            }
            Self::Member(MemberCommand::Remove { id }) => {
                admin.manage(Order::Remove(id)).await?;
                let line = format!(
                    "Server {id} is no longer a member. Stop it, and take it out of every zoo.cfg."
                );
                return Ok(printer.print(json!({ "removed": id }), [line])?);
            }
            Self::Member(MemberCommand::Promote { id }) => admin.manage(Order::Promote(id)).await?,
            Self::Leader(LeaderCommand::Transfer { id }) => {
                admin.manage(Order::TransferLeadership(id)).await?
            }
        }
        // The change has been made, so the command succeeds even if it cannot show the result.
        match admin.members().await {
            Ok(cluster) => print_members(&cluster, printer),
            Err(error) => {
                let context = "the change was made, but the members cannot be listed";
                print_error(&anyhow!(error).context(context));
                Ok(())
            }
        }
    }
}

fn print_members(cluster: &ClusterStatus, printer: Printer) -> Result<()> {
    Ok(printer.print(json!(cluster.members), table(cluster))?)
}

async fn until_caught_up(admin: &Admin, id: u64) -> Result<()> {
    let mut progress = Progress::default();
    loop {
        // A server is listed twice while it replaces its old self.
        let mut members = admin.members().await?.members;
        members.retain(|member| member.id == id);
        if matches!(&members[..], [member] if has_caught_up(member)) {
            return Ok(());
        }
        progress.show(|| format!("server {id} is catching up"));
        tokio::time::sleep(POLL_EVERY).await;
    }
}

/// Whether a new member knows a leader, holds state, and has its vote if it is to get one.
fn has_caught_up(member: &MemberStatus) -> bool {
    let has_state =
        member.status.as_ref().is_some_and(|status| status.role.is_some() && status.zxid.0 > 0);
    has_state && (member.votes || member.is_observer)
}
