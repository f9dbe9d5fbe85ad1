//! Stock clients over TLS, with certificates from OpenSSL.

use paddock_client::{Acl, Client, Identity, Permissions, Tls};
use paddock_server::{ClientAuth, LocalCluster};
use tokio::process::Command;

use crate::programs::Program;
use crate::support::*;

const MAKE_CERTIFICATES: &str = "
    new='openssl req -x509 -newkey rsa:2048 -nodes -days 1'
    $new -subj /CN=authority -keyout ca.key -out ca.pem
    leaf=\"$new -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false\"
    $leaf -subj /CN=member -addext subjectAltName=IP:127.0.0.1 -keyout member.key -out member.pem
    $leaf -subj '/C=NZ/O=Example, Ltd/CN=app' -keyout app.key -out app.crt
    cat app.key app.crt >app.pem";

#[tokio::test]
async fn java_and_kazoo_get_their_subject_as_an_identity() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let made =
        Command::new("sh").args(["-ec", MAKE_CERTIFICATES]).current_dir(&dir).output().await?;
    assert!(made.status.success(), "{made:?}");
    let file = |name| dir.path().join(name);
    let trusting = Tls::default().trust(file("ca.pem"))?;
    let tls = trusting.clone().certificate(file("member.pem"), file("member.key"))?;
    let builder = LocalCluster::builder(3).configure(move |_, config| {
        config.client_tls(tls.clone(), ClientAuth::Need).peer_tls(tls.clone())
    });
    let cluster = soon(builder.start()).await?;
    let hosts = cluster.connect_string();

    let mut java = Program::java("JavaTls", &hosts).await?;
    // Java's own spelling of the subject is what ZooKeeper would have stored in an ACL.
    let subject = java.ask(&dir.path().to_string_lossy()).await?;
    java.finish().await?;
    let mut kazoo = Program::python("kazoo_tls.py", &hosts).await?;
    assert_eq!(kazoo.ask(&dir.path().to_string_lossy()).await?, "from Java");

    let client = Client::builder()
        .tls(trusting.certificate(file("app.pem"), file("app.pem"))?)
        .connect(&hosts)
        .await?;
    let own = Acl { permissions: Permissions::ALL, identity: Identity::new("x509", subject) };
    assert_eq!(client.acl("/own").await?.0, [own]);
    Ok(())
}
