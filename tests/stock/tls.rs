//! Stock clients over TLS, with certificates from OpenSSL.

use paddock_client::{Client, Tls};
use paddock_server::ClientAuth;
use tokio::process::Command;

use crate::programs::{self, ask, finish};
use crate::support::*;

/// Makes an authority, a certificate for the members, and one for a client whose subject holds a
/// comma.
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
    let cluster = start_with(3, move |config| {
        config.client_tls(tls.clone(), ClientAuth::Need).peer_tls(tls.clone())
    })
    .await?;
    let hosts = cluster.connect_string();

    let mut java = programs::java("JavaTls", &hosts).await?;
    // Java's own spelling of the subject is what ZooKeeper would have stored in an ACL.
    let subject = ask(&mut java, &dir.path().to_string_lossy()).await?;
    finish(java).await?;
    let mut kazoo = programs::python("kazoo_tls.py", &hosts).await?;
    assert_eq!(ask(&mut kazoo, &dir.path().to_string_lossy()).await?, "from Java");

    let client = Client::builder()
        .tls(trusting.certificate(file("app.pem"), file("app.pem"))?)
        .connect(&hosts)
        .await?;
    let (acl, _) = client.acl("/own").await?;
    assert_eq!(acl, only_for("x509", &subject));
    Ok(())
}
