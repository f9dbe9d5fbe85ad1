//! `paddock acl`, which prints and sets ACLs in the notation of ZooKeeper's shell.

use anyhow::Result;
use clap::Args;
use paddock_client::{Acl, Client, Identity, Permissions};
use serde_json::json;

use crate::output::Printer;

const LETTERS: [(char, Permissions); 5] = [
    ('c', Permissions::CREATE),
    ('d', Permissions::DELETE),
    ('r', Permissions::READ),
    ('w', Permissions::WRITE),
    ('a', Permissions::ADMIN),
];

#[derive(Args)]
pub struct Command {
    /// The znode's path
    path: String,
    /// The new ACL's entries, such as world:anyone:r or x509:CN=app:cdrwa. The entry `auth::cdrwa`
    /// stands for your own identities. Without entries, the ACL is printed
    #[arg(value_name = "SCHEME:ID:PERMISSIONS", value_parser = parse)]
    entries: Vec<Acl>,
    /// Replace the ACL only if it has this version
    #[arg(long, value_name = "N", requires = "entries")]
    if_version: Option<i32>,
}

impl Command {
    pub async fn run(self, client: &Client, printer: Printer) -> Result<()> {
        if !self.entries.is_empty() {
            let stat = client.set_acl(&self.path, self.entries, self.if_version).await?;
            return Ok(printer.print(json!(stat), [])?);
        }
        let (entries, _) = client.acl(&self.path).await?;
        let fields = entries.iter().map(|Acl { permissions, identity }| {
            json!({ "scheme": identity.scheme, "id": identity.id, "permissions": letters(*permissions) })
        });
        let lines = entries.iter().map(|Acl { permissions, identity }| {
            format!("{}:{}:{}", identity.scheme, identity.id, letters(*permissions))
        });
        Ok(printer.print(fields.collect(), lines)?)
    }
}

fn letters(permissions: Permissions) -> String {
    let granted = LETTERS.iter().filter(|(_, permission)| permissions.overlaps(*permission));
    granted.map(|(letter, _)| letter).collect()
}

fn parse(text: &str) -> Result<Acl, &'static str> {
    const FORM: &str = "it must be SCHEME:ID:PERMISSIONS";
    // An id may have colons of its own, so it is all that lies between the first and the last one.
    let (scheme, rest) = text.split_once(':').ok_or(FORM)?;
    let (id, given) = rest.rsplit_once(':').ok_or(FORM)?;
    let mut permissions = Permissions(0);
    for letter in given.chars() {
        let Some((_, permission)) = LETTERS.iter().find(|(known, _)| *known == letter) else {
            return Err("the permissions are some of the letters cdrwa");
        };
        permissions = permissions | *permission;
    }
    Ok(Acl { permissions, identity: Identity::new(scheme, id) })
}
