//! The commands that look at the cluster itself.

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
    /// Show each member's role and lag, and whether all hold the same state
    Status,
    /// List the sessions. Without the administrator's credential, only those that own readable nodes
    Sessions,
}

impl Command {
    pub async fn run(self, connection: &connect::Options, printer: Printer) -> Result<ExitCode> {
        match self {
            Self::Status => {
                let cluster = connection.admin_for_status()?.status().await?;
                let is_healthy = cluster
                    .members
                    .iter()
                    .all(|member| member.is_ready() && member.digest_agrees == Some(true));
                let mut fields = json!(cluster);
                (fields["leader"], fields["is_healthy"]) =
                    (json!(cluster.leader()), json!(is_healthy));
                printer.print_aside(
                    fields,
                    table(&cluster)
                        .into_iter()
                        .chain([String::new(), verdict(&cluster)])
                        .chain(notes(&cluster)),
                )?;
                Ok(if is_healthy { ExitCode::SUCCESS } else { UNHEALTHY.into() })
            }
            Self::Sessions => {
                let sessions = connection.admin()?.sessions().await?;
                let row = |session: &SessionInfo| {
                    let timeout =
                        session.timeout_ms.map_or("-".into(), |millis| format!("{millis} ms"));
                    [
                        session.id.to_string(),
                        session.ephemerals.to_string(),
                        timeout,
                        session.identities.join(" "),
                    ]
                };
                let lines =
                    columns(["SESSION", "EPHEMERALS", "TIMEOUT", "WHO"], sessions.iter().map(row));
                printer.print(json!(sessions), lines)?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

pub fn table(cluster: &ClusterStatus) -> Vec<String> {
    let row = |member: &MemberStatus| {
        let role = match &member.status {
            None => "no answer".into(),
            Some(Status { role: None, .. }) => "no leader".into(),
            Some(Status { closed_for_ms: Some(_), .. }) => "closed".into(),
            Some(Status { unready: Some(_), .. }) => "catching up".into(),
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

/// The cluster version, and why members are not ready.
fn notes(cluster: &ClusterStatus) -> Vec<String> {
    let statuses = || cluster.members.iter().filter_map(|one| Some((one.id, one.status.as_ref()?)));
    let version = statuses().map(|(_, status)| status.cluster_version).max();
    let version = version
        .filter(|version| *version > 0)
        .map(|version| format!("The cluster version is {version}."));
    let unready = statuses().filter_map(|(id, status)| {
        Some(format!("Server {id} is not ready: {}.", status.unready.as_ref()?))
    });
    version.into_iter().chain(unready).collect()
}

fn verdict(cluster: &ClusterStatus) -> String {
    let with = |agrees| {
        Vec::from_iter(
            cluster.members.iter().filter(|one| one.digest_agrees == agrees).map(|one| one.id),
        )
    };
    match cluster.digests_agree {
        None => "No digests were compared, since the member that was asked has no quorum.".into(),
        Some(true) if with(None).is_empty() => "The members' digests agree.".into(),
        Some(true) => format!(
            "The digests of servers {:?} agree, and {:?} gave none.",
            with(Some(true)),
            with(None)
        ),
        Some(false) => format!(
            "The digests DIFFER: servers {:?} do not hold what {:?} hold. Keep a copy of all their data, and report it.",
            with(Some(false)),
            with(Some(true))
        ),
    }
}
