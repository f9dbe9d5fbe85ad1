//! Members join a group, list it for a while, and leave. Each membership's data is a unique id.

use paddock_client::{Client, ConnectionState, Group, Member, Membership};
use tokio::time::{sleep, timeout};

use crate::checkers::catch_up::Comparison;
use crate::checkers::recipes::group::Listing;
use crate::history::NO_KEY;
use crate::process::{Process, retry};
use crate::timing::ROUND_TRIP;
use crate::workloads::catch_up::{catch_up, latest};
use crate::workloads::znodes::{parse_number, unique_ids};

const GROUP: &str = "group";

/// A member lists the group fewer times than this.
const LISTING_LIMIT: u64 = 20;

pub async fn keep_joining(process: &Process, client: &Client) {
    let group = client.group(&process.path(GROUP));
    let mut ids = unique_ids(process);
    while process.think().await {
        let id = ids();
        if process.one_in(5) {
            // The join is dropped at any of its steps, or just after them.
            drop(timeout(process.random_time(ROUND_TRIP), group.join(id.to_string())).await);
        } else {
            join_and_leave(process, client, &group, id).await;
        }
        await_listing(process, "a member to leave", &group, id, false).await;
    }
}

async fn join_and_leave(process: &Process, client: &Client, group: &Group, id: u64) {
    let session = client.session_id();
    let invocation = process.invoke("join", NO_KEY, id);
    let membership = match group.join(id.to_string()).await {
        Ok(membership) => membership,
        Err(error) => return invocation.info(error),
    };
    invocation.ok(());

    for _ in 0..process.random_below(LISTING_LIMIT) {
        list(process, group, || (client.session_id() == session).then_some(id)).await;
        if client.state() == ConnectionState::Reconnecting && process.one_in(2) {
            // If the session has expired, this leave races with the member's joining again.
            await_connection(client).await;
            sleep(process.random_time(ROUND_TRIP)).await;
            return leave(process, group, id, membership).await;
        }
        if !process.think().await {
            break;
        }
    }
    if process.one_in(2) {
        await_listing(process, "a member to join again", group, id, true).await;
    }
    if process.one_in(2) {
        leave(process, group, id, membership).await;
    }
}

async fn leave(process: &Process, group: &Group, id: u64, membership: Membership) {
    let invocation = process.invoke("leave", NO_KEY, id);
    invocation.complete(membership.leave().await);
    list(process, group, || None).await;
}

async fn await_connection(client: &Client) {
    let mut events = client.events();
    while client.state() == ConnectionState::Reconnecting {
        events.recv().await;
    }
}

/// Performs a `members`. `own` is asked when the listing has been answered.
async fn list(process: &Process, group: &Group, own: impl FnOnce() -> Option<u64>) {
    let invocation = process.invoke("members", NO_KEY, ());
    let result = group.members().await;
    invocation.complete(result.map(|members| Listing { members: ids(&members), own: own() }));
}

async fn await_listing(process: &Process, goal: &str, group: &Group, id: u64, is_listed: bool) {
    catch_up(process, goal, async || {
        let seen = ids(&group.members().await?).contains(&id).then_some(id);
        Ok(Comparison { expected: is_listed.then_some(id), seen })
    })
    .await;
}

pub async fn observe(process: &Process, client: &Client) {
    let group = client.group(&process.path(GROUP));
    // The group is never empty, so an observer that shows nothing never seems to have caught up.
    let mut own_ids = unique_ids(process);
    let _membership = retry(async || group.join(own_ids().to_string()).await).await;
    let mut lists = retry(async || group.observe().await).await;
    let mut last_list = Vec::new();
    while process.think().await {
        catch_up(process, "an observer to see the members", async || {
            let expected = ids(&group.members().await?);
            if let Some(list) = latest(&mut lists) {
                last_list = list;
            }
            Ok(Comparison { expected, seen: ids(&last_list) })
        })
        .await;
    }
}

fn ids(members: &[Member]) -> Vec<u64> {
    members.iter().filter_map(|member| parse_number(&member.data)).collect()
}
