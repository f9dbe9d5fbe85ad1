//! `paddock certs`, which creates two certificate authorities and a certificate for each member and
//! client.
//!
//! Members and clients have separate authorities, so that no client can pass for a member.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde_json::json;

use crate::output::Printer;

const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_DAYS: u32 = 20 * 365;

const OWNER_ONLY_DIR: u32 = 0o700;
const OWNER_ONLY_FILE: u32 = 0o600;
const PUBLIC_FILE: u32 = 0o644;

#[derive(Args)]
pub struct Command {
    /// Create a certificate for the member that the others list under HOST. After commas, add any
    /// other names that clients use for that member
    #[arg(value_name = "HOST[,NAME]", required_unless_present = "client")]
    members: Vec<String>,
    /// Create a certificate for a client, whose `x509` identity will be CN=NAME
    #[arg(long, value_name = "NAME")]
    client: Vec<String>,
    /// The directory for the files. Authorities that are already there are used again, and no file
    /// is replaced
    #[arg(long, value_name = "DIR", default_value = "certs")]
    out: PathBuf,
    /// For how many days the certificates are valid
    #[arg(long, default_value_t = 1825, value_parser = clap::value_parser!(u32).range(1..=3650))]
    days: u32,
}

/// A certificate that the user has asked for.
struct Request<'a> {
    holder: Holder,
    /// The holder's names. There is at least one, and the first is the certificate's subject.
    names: Vec<&'a str>,
    /// The file for both the private key and the certificate.
    file: PathBuf,
}

#[derive(Clone, Copy)]
enum Holder {
    Member,
    Client,
}

impl Command {
    pub fn run(self, printer: Printer) -> Result<()> {
        // Every request is checked first, so that a mistake leaves no files behind.
        let requests = self.requests();
        check(&requests)?;

        fs::DirBuilder::new()
            .recursive(true)
            .mode(OWNER_ONLY_DIR)
            .create(&self.out)
            .with_context(|| format!("cannot create {:?}", self.out))?;
        let members_ca = authority(&self.out, "members")?;
        let clients_ca = authority(&self.out, "clients")?;
        for Request { holder, names, file } in &requests {
            let (issuer, hosts, purposes) = match holder {
                // A member both accepts connections and dials other members.
                Holder::Member => (&members_ca, &names[..], vec![ServerAuth, ClientAuth]),
                Holder::Client => (&clients_ca, &[][..], vec![ClientAuth]),
            };
            let mut params = params(names[0], hosts, self.days)?;
            params.extended_key_usages = purposes;
            params.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate()?;
            let certificate = params.signed_by(&key, issuer)?;
            write_new(file, &(key.serialize_pem() + &certificate.pem()), OWNER_ONLY_FILE)?;
        }

        let files = Vec::from_iter(requests.iter().map(|request| &request.file));
        let mut lines = Vec::from_iter(files.iter().map(|file| format!("Made {}", file.display())));
        lines.extend(advice(&self.out).lines().map(String::from));
        Ok(printer.print(json!({ "files": files }), lines)?)
    }

    fn requests(&self) -> Vec<Request<'_>> {
        let mut requests = Vec::new();
        for hosts in &self.members {
            let names = Vec::from_iter(hosts.split(',').map(str::trim));
            let file = self.out.join(format!("member-{}.pem", names[0]));
            requests.push(Request { holder: Holder::Member, names, file });
        }
        for name in &self.client {
            let file = self.out.join(format!("client-{name}.pem"));
            requests.push(Request { holder: Holder::Client, names: vec![name], file });
        }
        requests
    }
}

/// Refuses a name that is not safe in a file's name, and a request that would replace a file.
fn check(requests: &[Request]) -> Result<()> {
    for name in requests.iter().flat_map(|request| &request.names) {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._:*".contains(c));
        ensure!(
            is_plain && !name.is_empty(),
            "{name:?} is not a host name, an address or a client's name"
        );
    }
    let mut seen = BTreeSet::new();
    for Request { file, .. } in requests {
        ensure!(!file.exists(), "{file:?} exists; move it away to make a new one");
        ensure!(seen.insert(file), "{file:?} is asked for twice");
    }
    Ok(())
}

/// The text that tells the user where the files go, and which lines a `zoo.cfg` needs.
fn advice(out: &Path) -> String {
    let dir = out.display();
    format!(
        "\nGive each member its own file and the two *-ca.pem, and add to its zoo.cfg:\n\n\
         sslQuorum=true\n\
         ssl.quorum.keyStore.location={dir}/member-HOST.pem\n\
         ssl.quorum.trustStore.location={dir}/members-ca.pem\n\
         secureClientPort=2281\n\
         ssl.keyStore.location={dir}/member-HOST.pem\n\
         ssl.trustStore.location={dir}/clients-ca.pem\n\n\
         Give each client its own file and members-ca.pem. Keep the two *-ca.key off the servers."
    )
}

/// Loads the authority for `whom` from `dir`, or creates it if its certificate is not there.
fn authority(dir: &Path, whom: &str) -> Result<Issuer<'static, KeyPair>> {
    let key_file = dir.join(format!("{whom}-ca.key"));
    let certificate_file = dir.join(format!("{whom}-ca.pem"));
    let mut params = params(&format!("Paddock {whom}"), &[], AUTHORITY_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = if certificate_file.exists() {
        let pem = paddock_platform::read_text(&key_file)
            .with_context(|| format!("cannot read {key_file:?}"))?;
        KeyPair::from_pem(&pem).with_context(|| format!("{key_file:?} is no key"))?
    } else {
        let key = KeyPair::generate()?;
        write_new(&key_file, &key.serialize_pem(), OWNER_ONLY_FILE)?;
        write_new(&certificate_file, &params.self_signed(&key)?.pem(), PUBLIC_FILE)?;
        key
    };
    Ok(Issuer::new(params, key))
}

/// The parameters of a certificate with the subject `CN=name`, which is valid for `hosts`.
fn params(name: &str, hosts: &[&str], days: u32) -> Result<CertificateParams> {
    let mut params =
        CertificateParams::new(Vec::from_iter(hosts.iter().map(|host| host.to_string())))?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    // The certificate is valid from yesterday, because another machine's clock may be behind.
    let now = SystemTime::now();
    params.not_before = (now - DAY).into();
    params.not_after = (now + DAY * days).into();
    Ok(params)
}

/// Writes and fsyncs a file that must not exist yet.
fn write_new(path: &Path, text: &str, mode: u32) -> Result<()> {
    let write = || {
        let mut file = fs::File::options().write(true).create_new(true).mode(mode).open(path)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()
    };
    write().with_context(|| format!("cannot write {path:?}"))
}
