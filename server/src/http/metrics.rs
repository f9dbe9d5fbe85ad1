//! Prometheus metrics. No name or label holds anything that a client wrote.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::admin::{OwnStatus, ProblemKind, Signs};
use crate::raft::{RaftNode, Replicated};
use crate::state::LockCounts;
use crate::{Role, Status};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
pub struct Metrics {
    pub own_status: Arc<OwnStatus>,
    pub node: Arc<RaftNode>,
    pub replicated: Arc<Replicated>,
}

pub async fn render(State(metrics): State<Metrics>) -> impl IntoResponse {
    metrics.own_status.monitor.admit_summary().await;
    let status = metrics.own_status.read();
    let membership = metrics.node.membership();
    let voters = membership.voters();
    let voters_in_step = voters.iter().filter(|voter| membership.has_caught_up(**voter)).count();

    let mut registry = Registry::with_prefix("paddock");
    register_role(&mut registry, status.role);
    register_gauges(&mut registry, &status, voters.len(), voters_in_step);
    register_counters(&mut registry, &status);
    register_locks(&mut registry, &metrics.replicated);
    register_problems(&mut registry, &status);
    register_signs(&mut registry, metrics.own_status.problems.signs());

    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a string cannot fail");
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], text)
}

/// One gauge for each role. At most one of them is 1.
fn register_role(registry: &mut Registry, own_role: Option<Role>) {
    let roles = Family::<[(&str, String); 1], Gauge>::default();
    for role in Role::VARIANTS {
        roles.get_or_create(&[("role", role.to_string())]).set((own_role == Some(*role)).into());
    }
    registry.register("role", "What this member is, if it is in touch with a leader", roles);
}

fn register_problems(registry: &mut Registry, status: &Status) {
    let counts = Family::<[(&str, String); 1], Gauge>::default();
    for kind in ProblemKind::VARIANTS.iter().map(ProblemKind::to_string) {
        let count = status.problems.iter().filter(|problem| problem.kind == kind).count();
        counts.get_or_create(&[("kind", kind)]).set(count as i64);
    }
    registry.register("problems", "The problems of each kind that this member reports", counts);
}

/// The figures behind the problems. A server that does not answer has none.
fn register_signs(registry: &mut Registry, signs: Signs) {
    let fsync_time = ConstGauge::new(signs.fsync_time.as_secs_f64());
    registry.register("fsync_seconds", "How long an fsync of the WAL has taken lately", fsync_time);

    let round_trips = Family::<[(&str, u64); 1], Gauge<f64, AtomicU64>>::default();
    for (server, round_trip) in signs.round_trips {
        let Some(round_trip) = round_trip else { continue };
        round_trips.get_or_create(&[("server", server)]).set(round_trip.as_secs_f64());
    }
    registry.register("round_trip_seconds", "The round trip to each other member", round_trips);

    let lags = Family::<[(&str, u64); 1], Gauge>::default();
    for (server, lag) in signs.lags {
        let Some(lag) = lag else { continue };
        lags.get_or_create(&[("server", server)]).set(lag as i64);
    }
    registry.register("lag_entries", "How much of this leader's log each member lacks", lags);
}

fn register_gauges(registry: &mut Registry, status: &Status, voters: usize, voters_in_step: usize) {
    let mut gauge = |name: &str, value: u64, help: &str| {
        registry.register(name, help, ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)));
    };
    let (open_files, file_limit) = paddock_platform::file_descriptors();
    gauge(
        "ready",
        status.unready.is_none().into(),
        "Whether this member serves clients and has any vote that is due to it",
    );
    gauge(
        "closed_seconds",
        status.closed_for_ms.unwrap_or(0).div_ceil(1000),
        "How much longer the cluster waits for an earlier cluster's leases",
    );
    gauge(
        "cluster_version",
        status.cluster_version.into(),
        "The version of the rules that the cluster applies",
    );
    gauge("term", status.term, "The Raft term, which rises with each election");
    gauge("zxid", status.zxid.0, "The last write applied");
    gauge("voters", voters as u64, "The members that vote");
    gauge("nodes", status.nodes as u64, "The nodes in the tree");
    gauge("ephemeral_nodes", status.ephemerals as u64, "The ephemeral nodes");
    gauge("tree_bytes", status.tree_bytes as u64, "The size of the tree");
    gauge(
        "max_tree_bytes",
        status.max_tree_bytes as u64,
        "The size at which the tree stops growing",
    );
    gauge("sessions", status.sessions as u64, "The sessions in the cluster");
    gauge("connections", status.connections as u64, "This member's clients");
    gauge("watches", status.watches as u64, "Their watches");
    gauge(
        "outstanding_requests",
        status.outstanding as u64,
        "Their requests that have no answer yet",
    );
    gauge("open_files", open_files as u64, "The process's file descriptors");
    gauge("max_files", file_limit, "The limit on those");
    // Only the leader knows how far the others have come.
    if status.role == Some(Role::Leader) {
        gauge(
            "voters_in_step",
            voters_in_step as u64,
            "The voters that are in touch and caught up",
        );
    }
}

fn register_counters(registry: &mut Registry, status: &Status) {
    let reply_seconds = status.latency_micros as f64 / 1e6;
    registry.register("replies", "The replies sent", ConstCounter::new(status.replies));
    registry.register(
        "reply_seconds",
        "How long they took, together",
        ConstCounter::new(reply_seconds),
    );
    registry.register("events", "The watch events sent", ConstCounter::new(status.events));
}

/// Each member counts the locks of the whole cluster, as it applies the log.
fn register_locks(registry: &mut Registry, replicated: &Replicated) {
    let state = replicated.state.read();
    let waiters = ConstGauge::new(state.lock_waiters() as i64);
    registry.register("lock_waiters", "The contenders that wait for a lock", waiters);

    let LockCounts { grants, forced_releases, expiries, deadlocks } = state.lock_counts();
    let mut counter = |name: &str, count: u64, help: &str| {
        registry.register(name, help, ConstCounter::new(count));
    };
    counter("lock_grants", grants, "The locks that the cluster has granted");
    counter("lock_forced_releases", forced_releases, "The holders that another session removed");
    counter("lock_expiries", expiries, "The holders whose sessions expired");
    counter("lock_deadlocks", deadlocks, "The waits that were failed to end a deadlock");
}
