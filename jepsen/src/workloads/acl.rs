//! Clients with different identities use a few znodes, and keep giving them random ACLs.
//!
//! The owner may always do anything, and opens the znodes to everyone at the end. Their children
//! are ephemeral, so that even a run that is cut short leaves nothing that cannot be deleted.

use base64::prelude::{BASE64_STANDARD, Engine};
use paddock_client::{Acl, Client, CreateMode, Error, ErrorCode, Identity, Permissions};
use sha1::{Digest, Sha1};
use strum::VariantArray;

use super::workload::{Category, Workload};
use super::znodes::ensure_children;
use crate::checkers::acl::{ALLOWED, ANYONE, Action, Attempt, Change, FORBIDDEN, Grants, check};
use crate::process::{Process, retry};

pub const ACL: Workload = Workload {
    name: "acl",
    category: Category::Portable,
    concurrency: USERS.len() as u64,
    main_phase: |process| Box::pin(run(process)),
    final_phase: |process| Box::pin(open_znodes(process)),
    checker: check,
};

const ZNODES: u64 = 2;
const OWNER: &str = "owner";
const PASSWORD: &str = "password";

/// The users whose credentials each process has. The final phase has the first process's.
const USERS: [&[&str]; 4] = [&[OWNER], &["ann"], &["bob", "eve"], &[]];

async fn run(process: &Process) {
    let client = connect(process).await;
    ensure_children(process, &client, 0..ZNODES, "").await;
    while process.think().await {
        let action = Action::VARIANTS[process.random_index(Action::VARIANTS.len())];
        // Changes are rare enough that most operations can meet only one ACL.
        let action =
            if action == Action::SetAcl && process.one_in(2) { Action::Read } else { action };
        perform(process, &client, process.random_below(ZNODES), action).await;
    }
}

async fn open_znodes(process: &Process) {
    let client = connect(process).await;
    ensure_children(process, &client, 0..ZNODES, "").await;
    for key in 0..ZNODES {
        retry(async || client.set_acl(&process.path(key), Acl::open(), None).await).await;
    }
}

fn users(process: &Process) -> impl Iterator<Item = &'static str> {
    USERS[process.index as usize].iter().copied()
}

async fn connect(process: &Process) -> Client {
    process
        .connect_with(|builder| {
            users(process).fold(builder, |builder, user| builder.digest(user, PASSWORD))
        })
        .await
}

async fn perform(process: &Process, client: &Client, key: u64, action: Action) {
    let path = process.path(key);
    let child = format!("{path}/child");
    // ZooKeeper's leader judges a write by its record of the znode's uncommitted changes, and a
    // setACL leaves the old ACL in that record. Only Paddock has a cluster id.
    let is_exempt = action != Action::Read && client.cluster_id().is_none();
    let users = users(process).map(String::from).collect();
    let mut attempt = Attempt { users, change: None, is_exempt };
    if action == Action::SetAcl {
        let Ok((_, stat)) = client.acl(&path).await else { return };
        let version = stat.aversion as u64 + 1;
        attempt.change = Some(Change { version, grants: generate_grants(process) });
    }

    let invocation = process.invoke(action.into(), key, &attempt);
    let result = match action {
        Action::Read if process.one_in(2) => client.children(&path).await.map(drop),
        Action::Read => client.get(&path).await.map(drop),
        Action::Write => client.set(&path, "").await.map(drop),
        Action::Create => client.create(&child, "", CreateMode::Ephemeral).await.map(drop),
        Action::Delete => client.delete(&child).await,
        Action::SetAcl => {
            let Change { version, grants } = attempt.change.expect("it was drawn above");
            client.set_acl(&path, to_acl(&grants), Some(version as i32 - 1)).await.map(drop)
        }
    };
    match result.as_ref().err().and_then(Error::code) {
        Some(ErrorCode::NoAuth) => invocation.fail(FORBIDDEN),
        // A server checks the permission before any of these.
        Some(ErrorCode::NodeExists | ErrorCode::NoNode | ErrorCode::BadVersion) => {
            invocation.fail(ALLOWED);
        }
        _ => invocation.complete(result),
    }
}

fn generate_grants(process: &Process) -> Grants {
    let mut grants = Grants::new();
    for &user in USERS.into_iter().flatten().chain(&[ANYONE]) {
        let actions = Action::VARIANTS.iter().filter(|_| user == OWNER || process.one_in(3));
        grants.insert(user.into(), actions.copied().collect());
    }
    grants
}

/// Each action has an entry of its own, so a user's permissions are spread over several.
fn to_acl(grants: &Grants) -> Vec<Acl> {
    let entries = grants.iter().flat_map(|(user, actions)| {
        actions.iter().map(|&action| Acl { permissions: needs(action), identity: identity(user) })
    });
    entries.collect()
}

fn needs(action: Action) -> Permissions {
    match action {
        Action::Read => Permissions::READ,
        Action::Write => Permissions::WRITE,
        Action::Create => Permissions::CREATE,
        Action::Delete => Permissions::DELETE,
        Action::SetAcl => Permissions::ADMIN,
    }
}

fn identity(user: &str) -> Identity {
    if user == ANYONE {
        return Identity::new("world", ANYONE);
    }
    let hash = BASE64_STANDARD.encode(Sha1::digest(format!("{user}:{PASSWORD}")));
    Identity::new("digest", format!("{user}:{hash}"))
}
