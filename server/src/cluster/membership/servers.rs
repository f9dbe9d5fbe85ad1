//! The membership beside the servers that a configuration lists.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::server_line;
use crate::raft::{AddressBook, Membership};
use crate::{Config, ServerError, ServerId};

/// ZooKeeper's version of a configuration is a zxid, and its first epoch begins here.
const FIRST_CONFIG_VERSION: u64 = 1 << 32;

/// Every server that is configured, or is a member, or both.
pub fn known_servers(
    configured: &BTreeSet<ServerId>,
    membership: &Membership,
) -> BTreeSet<ServerId> {
    configured | &membership.servers()
}

/// Refuses a data directory whose cluster this member could not reach a quorum of. A few voters may
/// have no address, since they may have been removed while this member was down.
pub fn check_stored_voters(
    config: &Config,
    stored: &Membership,
    addresses: &AddressBook,
) -> Result<(), ServerError> {
    let voters: BTreeSet<_> = stored.voters().iter().map(|member| member.server).collect();
    let is_reachable =
        |server: ServerId| server == config.id || addresses.address_of(server).is_some();
    let reachable = voters.iter().filter(|server| is_reachable(**server)).count();
    if voters.is_empty() || 2 * reachable > voters.len() {
        return Ok(());
    }
    Err(ServerError::OtherMembers {
        path: config.data_dir.clone(),
        stored: voters,
        configured: config.servers(),
    })
}

/// Says how the configured servers differ from the `voters`, and what to do, if they differ.
pub fn voters_difference(config: &Config, voters: &BTreeSet<ServerId>) -> Option<String> {
    let listed = &config.servers() - &config.observers;
    if listed == *voters {
        return None;
    }
    let mut text = format!(
        "this member's configuration lists servers {listed:?} as voters, but the cluster's voters \
         are {voters:?}, of which a quorum needs {}",
        voters.len() / 2 + 1
    );
    for server in voters - &listed {
        text +=
            &format!("; if server {server} is not to vote, run `paddock member remove {server}`");
        if config.observers.contains(&server) {
            text += &format!(" and `paddock member add {server} --observer`");
        }
    }
    for server in &listed - voters {
        text += &format!(
            "; if server {server} is to vote, start it and run `paddock member add {server}`, or \
             `paddock member promote {server}` for an observer"
        );
    }
    Some(text + "; otherwise correct the file, which a member reads when it starts")
}

/// The members as `/zookeeper/config` lists them, which is nothing for a single server. The text
/// names no client addresses, because Curator would replace its connect string with them.
pub fn config_node_text(
    membership: &Membership,
    address_of: impl Fn(ServerId) -> Option<String>,
) -> String {
    let mut lines = BTreeMap::new();
    for (member, info) in &membership.members {
        if let Some(address) = address_of(member.server) {
            let line = server_line(&address, info.is_observer);
            lines.insert(member.server, format!("server.{}={line}\n", member.server));
        }
    }
    if lines.len() <= 1 {
        return String::new();
    }
    let version = FIRST_CONFIG_VERSION + membership.version.map_or(0, |entry| entry.index);
    format!("{}version={version:x}", lines.into_values().collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_follows_from_which_side_has_the_extra_server() {
        let config = Config::new("unused").id(1).member(1, "a:1").member(2, "b:1").member(3, "c:1");
        let advice = |voters: &[ServerId]| {
            voters_difference(&config, &voters.iter().copied().collect()).unwrap_or_default()
        };
        assert_eq!(advice(&[1, 2, 3]), "");

        let five = advice(&[1, 2, 3, 4, 5]);
        assert!(five.contains("member remove 4") && five.contains("member remove 5"), "{five}");
        let two = advice(&[1, 2]);
        assert!(two.contains("member add 3") && !two.contains("remove"), "{two}");
    }
}
