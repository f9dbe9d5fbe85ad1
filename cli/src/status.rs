//! `paddock status` and `paddock sessions`, which report on the cluster itself.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use paddock_client::{ClusterStatus, MemberStatus, SessionInfo, Status};
use serde_json::json;

use crate::connect;
use crate::exit::UNHEALTHY;
use crate::output::{Printer, columns};

#[derive(Subcommand)]
pub enum Command {
    /// Show each member's role and lag, and whether all members hold the same state
    Status,
    /// List the sessions. Without the administrator's credential, this lists only sessions that
    /// own znodes which you may read
    Sessions,
}

impl Command {
    pub async fn run(self, connection: &connect::Options, printer: Printer) -> Result<ExitCode> {
        match self {
            Self::Status => show_status(connection, printer).await,
            Self::Sessions => list_sessions(connection, printer).await,
        }
    }
}

async fn show_status(connection: &connect::Options, printer: Printer) -> Result<ExitCode> {
    let cluster = connection.admin_for_status()?.status().await?;
    let is_healthy = cluster
        .members
        .iter()
        .all(|member| member.is_ready() && member.digest_agrees == Some(true));

    let mut fields = json!(cluster);
    fields["leader"] = json!(cluster.leader());
    fields["is_healthy"] = json!(is_healthy);
    let mut lines = table(&cluster);
    lines.push(String::new());
    lines.push(verdict(&cluster));
    lines.extend(notes(&cluster));
    printer.print_ignoring_broken_pipe(fields, lines)?;
    Ok(if is_healthy { ExitCode::SUCCESS } else { UNHEALTHY.into() })
}

async fn list_sessions(connection: &connect::Options, printer: Printer) -> Result<ExitCode> {
    let sessions = connection.admin()?.sessions().await?;
    let row = |session: &SessionInfo| {
        let timeout = session.timeout_ms.map_or("-".into(), |millis| format!("{millis} ms"));
        [
            session.id.to_string(),
            session.ephemerals.to_string(),
            timeout,
            session.identities.join(" "),
        ]
    };
    let lines = columns(["SESSION", "EPHEMERALS", "TIMEOUT", "WHO"], sessions.iter().map(row));
    printer.print(json!(sessions), lines)?;
    Ok(ExitCode::SUCCESS)
}

/// Lays out the members as a table, with one row for each.
pub fn table(cluster: &ClusterStatus) -> Vec<String> {
    let row = |member: &MemberStatus| {
        let role = match &member.status {
            None => "no answer".into(),
            Some(Status { role: None, .. }) => "no leader".into(),
            Some(Status { closed_for_ms: Some(_), .. }) => "closed".into(),
            Some(Status { unready: Some(_), .. }) => "not ready".into(),
            Some(Status { role: Some(role), .. }) => role.to_string(),
        };
        let figures = member.status.as_ref().zip(member.lag).map(|(status, lag)| {
            [
                status.zxid.to_string(),
                lag.to_string(),
                status.nodes.to_string(),
                status.connections.to_string(),
            ]
        });
        let [zxid, lag, nodes, clients] = figures.unwrap_or_else(|| ["-"; 4].map(String::from));
        let votes = if member.votes { "yes" } else { "no" };
        [
            member.id.to_string(),
            member.address.clone().unwrap_or("-".into()),
            votes.into(),
            role,
            zxid,
            lag,
            nodes,
            clients,
        ]
    };
    columns(
        ["SERVER", "ADDRESS", "VOTES", "ROLE", "ZXID", "LAG", "NODES", "CLIENTS"],
        cluster.members.iter().map(row),
    )
}

/// The lines that give the cluster version, why members are not ready, and their problems.
fn notes(cluster: &ClusterStatus) -> Vec<String> {
    let mut notes = Vec::new();
    let statuses = cluster.members.iter().filter_map(|member| member.status.as_ref());
    if let Some(version @ 1..) = statuses.map(|status| status.cluster_version).max() {
        notes.push(format!("The cluster version is {version}."));
    }
    for member in &cluster.members {
        if let Some(Status { unready: Some(reason), .. }) = &member.status {
            notes.push(format!("Server {} is not ready: {reason}.", member.id));
        }
        for problem in member.status.iter().flat_map(|status| &status.problems) {
            notes.push(format!("Server {} reports: {}.", member.id, problem.message));
        }
    }
    notes
}

/// The line that says whether the members' state hashes, which the output calls digests, agree.
fn verdict(cluster: &ClusterStatus) -> String {
    let servers_with = |agrees: Option<bool>| {
        let members = cluster.members.iter().filter(|member| member.digest_agrees == agrees);
        Vec::from_iter(members.map(|member| member.id))
    };
    let agreeing = servers_with(Some(true));
    let differing = servers_with(Some(false));
    let silent = servers_with(None);
    match cluster.digests_agree {
        None => "No digests were compared, since the member that was asked has no quorum.".into(),
        Some(true) if silent.is_empty() => "The members' digests agree.".into(),
        Some(true) => {
            format!("The digests of servers {agreeing:?} agree, and {silent:?} gave none.")
        }
        Some(false) => format!(
            "The digests DIFFER: servers {differing:?} do not hold what {agreeing:?} hold. Keep a \
             copy of all their data, and report it."
        ),
    }
}
