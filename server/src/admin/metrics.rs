//! Prometheus metrics. No name or label holds anything that a client wrote.

use axum::extract::State;
use axum::http::{HeaderName, StatusCode, header};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use strum::VariantArray;

use super::Member;
use crate::Role;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn render(
    State(member): State<Member>,
) -> Result<([(HeaderName, &'static str); 1], String), StatusCode> {
    let (status, roster) = (member.replica.status(), member.replica.roster());
    let (voters, (open_files, file_limit)) =
        (roster.voters(), paddock_platform::file_descriptors());
    let mut gauges = vec![
        (
            "ready",
            "Whether this member serves clients and has any vote that is due to it",
            status.unready.is_none().into(),
        ),
        (
            "closed_seconds",
            "How much longer the cluster waits for an earlier cluster's leases",
            status.closed_for_ms.unwrap_or(0).div_ceil(1000),
        ),
        (
            "cluster_version",
            "The version of the rules that the cluster applies",
            status.cluster_version.into(),
        ),
        ("term", "The Raft term, which rises with each election", status.term),
        ("zxid", "The last write applied", status.zxid.0),
        ("voters", "The members that vote", voters.len() as u64),
        ("nodes", "The nodes in the tree", status.nodes as u64),
        ("ephemeral_nodes", "The ephemeral nodes", status.ephemerals as u64),
        ("tree_bytes", "The size of the tree", status.tree_bytes as u64),
        (
            "max_tree_bytes",
            "The size at which the tree stops growing",
            status.max_tree_bytes as u64,
        ),
        ("sessions", "The sessions in the cluster", status.sessions as u64),
        ("connections", "This member's clients", status.connections as u64),
        ("watches", "Their watches", status.watches as u64),
        (
            "outstanding_requests",
            "Their requests that have no answer yet",
            status.outstanding as u64,
        ),
        ("open_files", "The process's file descriptors", open_files as u64),
        ("max_files", "The limit on those", file_limit),
    ];
    if status.role == Some(Role::Leader) {
        let in_step = voters.iter().filter(|voter| roster.has_caught_up(**voter)).count();
        gauges.push((
            "voters_in_step",
            "The voters that are in touch and caught up",
            in_step as u64,
        ));
    }

    let mut registry = Registry::with_prefix("paddock");
    let roles = Family::<[(&str, String); 1], Gauge>::default();
    for role in Role::VARIANTS {
        roles.get_or_create(&[("role", role.to_string())]).set((status.role == Some(*role)).into());
    }
    registry.register("role", "What this member is, if it is in touch with a leader", roles);
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)));
    }
    registry.register("replies", "The replies sent", ConstCounter::new(status.replies));
    registry.register(
        "reply_seconds",
        "How long they took, together",
        ConstCounter::new(status.latency_micros as f64 / 1e6),
    );
    registry.register("events", "The watch events sent", ConstCounter::new(status.events));

    let mut text = String::new();
    encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}
