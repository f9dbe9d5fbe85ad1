//! The dashboard's page, and the JSON that it polls.

use std::net::IpAddr;

use axum::extract::{Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use paddock_platform::host_of;
use paddock_proto::ErrorCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Member;
use crate::ClusterStatus;
use crate::state::public::{self, NodeView};

/// Nothing from elsewhere and nothing inline, so a client's text could not run even if it got into the page.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const MOST_SESSIONS: usize = 100;

type Refused = (StatusCode, String);

pub(super) fn routes(member: &Member) -> Router<Member> {
    let file = |kind, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/app.js", file("text/javascript; charset=utf-8", include_str!("page/app.js")))
        .route("/style.css", file("text/css; charset=utf-8", include_str!("page/style.css")))
        .route("/api/members", get(members))
        .route("/api/node", get(node))
        .route("/api/holders", get(holders))
        .layer(middleware::from_fn_with_state(member.clone(), guard))
}

/// Another site can point a name of its own at this port, and then read it from its visitors' browsers.
async fn guard(State(member): State<Member>, request: Request, next: Next) -> Response {
    let config = &member.service.config;
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let host = host_of(host.unwrap_or_default());
    let own =
        config.http_address.iter().chain(config.members.get(&config.id)).chain(&config.http_hosts);
    let mut known = own.map(|address| host_of(address)).chain(["localhost"]);
    let mut response = if host.parse::<IpAddr>().is_err()
        && !known.any(|name| name.eq_ignore_ascii_case(host))
    {
        (
            StatusCode::FORBIDDEN,
            "the dashboard does not answer under this name; add it to `httpHosts`\n",
        )
            .into_response()
    } else if config.requires_certificate {
        (StatusCode::FORBIDDEN, "this member serves no anonymous client, so it has no dashboard\n")
            .into_response()
    } else {
        next.run(request).await
    };
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}

async fn members(State(member): State<Member>) -> Json<ClusterStatus> {
    Json(member.replica.cluster_status(false).await)
}

#[derive(Deserialize)]
struct Place {
    path: String,
}

async fn node(
    State(member): State<Member>,
    Query(place): Query<Place>,
) -> Result<Json<NodeView>, Refused> {
    public::node(member.service.replicated.state.read().tree(), &place.path).map(Json).map_err(
        |code| {
            (
                if code == ErrorCode::NoNode {
                    StatusCode::NOT_FOUND
                } else {
                    StatusCode::FORBIDDEN
                },
                code.to_string(),
            )
        },
    )
}

async fn holders(State(member): State<Member>) -> Json<Value> {
    let state = member.service.replicated.state.read();
    let (locks, mut sessions) = (public::locks(state.tree()), public::sessions(state.tree()));
    let is_whole = public::is_whole(state.tree());
    drop(state);
    sessions.truncate(MOST_SESSIONS);
    Json(json!({ "locks": locks, "sessions": sessions, "is_whole": is_whole }))
}
