//! Checks that what a `zoo.cfg` sets is printed, and that what is printed can be read back.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use strum::VariantArray;
use tempfile::TempDir;

use super::key::Key;
use crate::config::Config;

/// A line for every setting that is printed, with a value that is not its default wherever the
/// other lines allow one. `DIR` stands for the test's directory.
const PRINTED: &str = "\
clientPort=2182
clientPortAddress=[::1]
secureClientPort=2281
secureClientPortAddress=10.0.0.2
httpPort=8080
httpPortAddress=10.0.0.2
httpHosts=a.example,b.example
dataDir=DIR
dataLogDir=DIR/logs
tickTime=100
minSessionTimeout=300
maxSessionTimeout=9000
maxCnxns=11
maxClientCnxns=12
maxTreeBytes=13000000
maxWatches=14
maxWatchesPerConnection=15
maxBufferedBytes=16
workerThreads=17
4lw.commands.whitelist=conf,srvr
enforce.auth.enabled=true
enforce.auth.schemes=x509
sslQuorum=true
allowUnauthenticatedPeers=true
quorumListenOnAllIPs=true
serverId=2
ssl.clientAuth=need
X509AuthenticationProvider.superUser=CN=admin
server.1=[::1]:2888:0:participant
server.2=b.example:2888:0:observer
";

/// The lines that are never printed, such as those that hold secrets or say where secrets are.
const UNPRINTED: &str = "\
DigestAuthenticationProvider.superDigest=super:hush
adminTokenFile=DIR/token
ssl.keyStore.location=DIR/certificate.pem
ssl.keyStore.type=PEM
ssl.keyFile=DIR/key.pem
ssl.trustStore.location=DIR/certificate.pem
ssl.trustStore.type=PEM
ssl.quorum.keyStore.location=DIR/certificate.pem
ssl.quorum.keyStore.type=PEM
ssl.quorum.keyFile=DIR/key.pem
ssl.quorum.trustStore.location=DIR/certificate.pem
ssl.quorum.trustStore.type=PEM
peerType=observer
";

/// A directory with all the files that the lines above name.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let issued = rcgen::generate_simple_self_signed(["b.example".to_owned()]).unwrap();
        fs::write(dir.path().join("certificate.pem"), issued.cert.pem()).unwrap();
        fs::write(dir.path().join("key.pem"), issued.signing_key.serialize_pem()).unwrap();
        fs::write(dir.path().join("myid"), "2").unwrap();
        let token = dir.path().join("token");
        fs::write(&token, "hush-hush-hush-hush").unwrap();
        fs::set_permissions(&token, fs::Permissions::from_mode(0o600)).unwrap();
        Self(dir)
    }

    fn read(&self, text: &str) -> Config {
        let path = self.0.path().join("zoo.cfg");
        fs::write(&path, text.replace("DIR", self.dir())).unwrap();
        Config::from_file(path).unwrap()
    }

    fn print(&self, config: &Config) -> String {
        let lines = config.settings().into_iter().map(|(key, value)| format!("{key}={value}\n"));
        lines.collect::<String>().replace(self.dir(), "DIR")
    }

    fn dir(&self) -> &str {
        self.0.path().to_str().unwrap()
    }
}

#[test]
fn the_sample_has_a_line_for_every_key() {
    let sample = format!("\n{PRINTED}{UNPRINTED}");
    // A dynamic file would take the place of the sample's `server.N` lines.
    for key in Key::VARIANTS.iter().filter(|key| **key != Key::DynamicConfigFile) {
        assert!(sample.contains(&format!("\n{key}=")), "add {key} to PRINTED or UNPRINTED");
    }
}

#[test]
fn every_setting_is_printed_as_it_was_given_and_no_secret_is() {
    let files = Files::new();
    let printed = files.print(&files.read(&format!("{PRINTED}{UNPRINTED}")));
    let missing: Vec<_> = PRINTED.lines().filter(|line| !printed.contains(line)).collect();
    assert!(missing.is_empty(), "these lines are not printed: {missing:?}");
    assert_eq!(printed, PRINTED);
}

#[test]
fn printed_settings_read_back_as_the_same_configuration() {
    let files = Files::new();
    // The printed lines name no PEM files, so those that a configuration uses are added again.
    let client_pem = "ssl.keyStore.location=DIR/certificate.pem\nssl.keyFile=DIR/key.pem\n\
                      ssl.trustStore.location=DIR/certificate.pem\n";
    for (lines, unprinted) in [
        (PRINTED, UNPRINTED),
        ("clientPort=2181\n", ""),
        ("server.1=a:2888:3888;2181\nserver.2=b:2888:3888;[::1]:2182\n", ""),
        ("secureClientPort=2281\n", client_pem),
        ("secureClientPort=2281\nclientPort=2181\nssl.clientAuth=want\n", client_pem),
    ] {
        let first = files.read(&format!("dataDir=DIR\ndataLogDir=DIR/logs\n{lines}{unprinted}"));
        let second = files.read(&(files.print(&first) + unprinted));
        // The debug form shows every field, so it also catches a setting that is never printed.
        assert_eq!(format!("{second:?}"), format!("{first:?}"));
    }
}
