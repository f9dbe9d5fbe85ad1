//! `paddock acl`, in the notation of ZooKeeper's shell.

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
    path: String,
    /// The new entries, such as world:anyone:r or x509:CN=app:cdrwa. `auth::cdrwa` stands for you
    #[arg(value_name = "SCHEME:ID:PERMISSIONS", value_parser = parse)]
    entries: Vec<Acl>,
    /// Only if the ACL's version is this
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
    LETTERS.iter().filter(|(_, one)| permissions.overlaps(*one)).map(|(letter, _)| letter).collect()
}

fn parse(text: &str) -> Result<Acl, &'static str> {
    let parts =
        text.split_once(':').and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once(':')?)));
    let (scheme, (id, given)) = parts.ok_or("it must be SCHEME:ID:PERMISSIONS")?;
    let permissions = given.chars().try_fold(Permissions(0), |all, letter| {
        LETTERS.iter().find(|(known, _)| *known == letter).map(|(_, one)| all | *one)
    });
    let permissions = permissions.ok_or("the permissions are some of the letters cdrwa")?;
    Ok(Acl { permissions, identity: Identity::new(scheme, id) })
}
