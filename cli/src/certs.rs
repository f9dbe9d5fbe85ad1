//! `paddock certs`: two authorities, and a certificate for each member and client.
//!
//! Members and clients have an authority each, so that no client's certificate can pass for a member's.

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

#[derive(Args)]
pub struct Command {
    /// Each member's host as the others list it, and after commas any other names that clients use
    #[arg(value_name = "HOST[,NAME]", required_unless_present = "client")]
    members: Vec<String>,
    /// A client, whose `x509` identity will be CN=NAME
    #[arg(long, value_name = "NAME")]
    client: Vec<String>,
    /// Where the files go. Authorities that are there are used again, and no file is replaced
    #[arg(long, value_name = "DIR", default_value = "certs")]
    out: PathBuf,
    /// How long the certificates last
    #[arg(long, default_value_t = 1825, value_parser = clap::value_parser!(u32).range(1..=3650))]
    days: u32,
}

impl Command {
    pub fn run(self, printer: Printer) -> Result<()> {
        let members =
            self.members.iter().map(|hosts| ("member", hosts.split(',').map(str::trim).collect()));
        let wanted: Vec<(_, Vec<&str>)> =
            members.chain(self.client.iter().map(|name| ("client", vec![&**name]))).collect();
        let file = |kind, names: &[&str]| self.out.join(format!("{kind}-{}.pem", names[0]));
        let files = Vec::from_iter(wanted.iter().map(|(kind, names)| file(kind, names)));
        for name in wanted.iter().flat_map(|(_, names)| names) {
            let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._:*".contains(c));
            ensure!(
                is_plain && !name.is_empty(),
                "{name:?} is not a host name, an address or a client's name"
            );
        }
        for (at, file) in files.iter().enumerate() {
            ensure!(!file.exists(), "{file:?} exists; move it away to make a new one");
            ensure!(!files[..at].contains(file), "{file:?} is asked for twice");
        }

        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.out)
            .with_context(|| format!("cannot create {:?}", self.out))?;
        let (members_ca, clients_ca) =
            (authority(&self.out, "members")?, authority(&self.out, "clients")?);
        for ((kind, names), file) in wanted.iter().zip(&files) {
            let (issuer, hosts, purposes) = match *kind {
                "member" => (&members_ca, &names[..], vec![ServerAuth, ClientAuth]),
                _ => (&clients_ca, &[][..], vec![ClientAuth]),
            };
            let (mut params, key) = (params(names[0], hosts, self.days)?, KeyPair::generate()?);
            (params.extended_key_usages, params.use_authority_key_identifier_extension) =
                (purposes, true);
            write_new(
                file,
                &(key.serialize_pem() + &params.signed_by(&key, issuer)?.pem()),
                0o600,
            )?;
        }
        let made = files.iter().map(|file| format!("Made {}", file.display()));
        Ok(printer.print(
            json!({ "files": files }),
            made.chain(advice(&self.out).lines().map(String::from)),
        )?)
    }
}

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

fn authority(dir: &Path, whom: &str) -> Result<Issuer<'static, KeyPair>> {
    let (key_file, certificate_file) =
        (dir.join(format!("{whom}-ca.key")), dir.join(format!("{whom}-ca.pem")));
    let mut params = params(&format!("Paddock {whom}"), &[], AUTHORITY_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = if certificate_file.exists() {
        let pem = paddock_platform::read_text(&key_file)
            .with_context(|| format!("cannot read {key_file:?}"))?;
        KeyPair::from_pem(&pem).with_context(|| format!("{key_file:?} is no key"))?
    } else {
        let key = KeyPair::generate()?;
        write_new(&key_file, &key.serialize_pem(), 0o600)?;
        write_new(&certificate_file, &params.self_signed(&key)?.pem(), 0o644)?;
        key
    };
    Ok(Issuer::new(params, key))
}

fn params(name: &str, hosts: &[&str], days: u32) -> Result<CertificateParams> {
    let mut params =
        CertificateParams::new(Vec::from_iter(hosts.iter().map(|host| host.to_string())))?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    // Another machine's clock may be behind this one's.
    (params.not_before, params.not_after) =
        ((SystemTime::now() - DAY).into(), (SystemTime::now() + DAY * days).into());
    Ok(params)
}

fn write_new(path: &Path, text: &str, mode: u32) -> Result<()> {
    let file = fs::File::options().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
        .with_context(|| format!("cannot write {path:?}"))
}
