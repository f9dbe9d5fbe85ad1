//! The commands that change the members and the leader.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Subcommand;
use paddock_client::{Admin, MemberStatus, Order};
use serde_json::json;

use crate::exit::Unfinished;
use crate::output::{Printer, Progress, complain};
use crate::status::table;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const CATCH_UP_WITHIN: Duration = Duration::from_secs(600);

#[derive(Subcommand)]
pub enum Command {
    /// List or change the members
    #[command(subcommand)]
    Member(Member),
    /// Change the leader
    #[command(subcommand)]
    Leader(Leader),
}

#[derive(Subcommand)]
pub enum Member {
    /// List the members
    List,
    /// Admit a server that is running, and wait until it has caught up
    Add {
        /// Its number
        id: u64,
        /// Its host:port for other members, unless their configuration has that
        address: Option<String>,
        /// Give it no vote, so that it serves clients and never slows a write
        #[arg(long)]
        observer: bool,
    },
    /// Take a server out, unless the rest would have no quorum
    Remove { id: u64 },
    /// Give an observer a vote
    Promote { id: u64 },
}

#[derive(Subcommand)]
pub enum Leader {
    /// Make another member the leader
    Transfer {
        /// Which one. The default is the most up-to-date
        id: Option<u64>,
    },
}

impl Command {
    pub async fn run(self, admin: &Admin, printer: Printer) -> Result<()> {
        let has_changed = !matches!(self, Self::Member(Member::List));
        match self {
            Self::Member(Member::List) => {}
            Self::Member(Member::Add { id, address, observer }) => {
                admin.manage(Order::Add { server: id, address, is_observer: observer }).await?;
                let caught_up =
                    tokio::time::timeout(CATCH_UP_WITHIN, until_caught_up(admin, id)).await;
                caught_up
                    .unwrap_or(Err(anyhow!("server {id} is a member, but has not caught up")))
                    .context(Unfinished)?;
                eprintln!(
                    "List server {id} in every member's zoo.cfg before that member next starts."
                );
            }
            Self::Member(Member::Remove { id }) => {
                admin.manage(Order::Remove(id)).await?;
                let line = format!(
                    "Server {id} is no longer a member. Stop it, and take it out of every zoo.cfg."
                );
                return Ok(printer.print(json!({ "removed": id }), [line])?);
            }
            Self::Member(Member::Promote { id }) => admin.manage(Order::Promote(id)).await?,
            Self::Leader(Leader::Transfer { id }) => {
                admin.manage(Order::TransferLeadership(id)).await?
            }
        }
        let cluster = match admin.members().await {
            Err(error) if has_changed => {
                complain(
                    &anyhow!(error)
                        .context("the change was made, but the members cannot be listed"),
                );
                return Ok(());
            }
            cluster => cluster?,
        };
        Ok(printer.print(json!(cluster.members), table(&cluster))?)
    }
}

async fn until_caught_up(admin: &Admin, id: u64) -> Result<()> {
    let mut progress = Progress::default();
    loop {
        let mut members = admin.members().await?.members;
        members.retain(|member| member.id == id);
        let has_state = |member: &MemberStatus| {
            member.status.as_ref().is_some_and(|status| status.role.is_some() && status.zxid.0 > 0)
        };
        if matches!(&members[..], [member] if has_state(member) && (member.votes || member.is_observer))
        {
            return Ok(());
        }
        progress.show(|| format!("server {id} is catching up"));
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
