//! The types of a build without the feature `tls`. Whatever asks for TLS fails, and says why, so
//! nothing goes in the clear by mistake.

#![expect(missing_docs, reason = "the methods are those of a build with TLS")]

use std::io;
use std::path::Path;

use super::{ClientAuth, TlsError};
use crate::network::Stream;

const LEFT_OUT: &str = "this program was built without Paddock's feature `tls`";

#[derive(Clone, Debug, Default)]
pub struct Tls(());

impl Tls {
    pub fn trust(self, authorities: impl AsRef<Path>) -> Result<Self, TlsError> {
        Err(TlsError::new(authorities.as_ref(), "an authority", LEFT_OUT))
    }

    pub fn certificate(
        self,
        chain: impl AsRef<Path>,
        _: impl AsRef<Path>,
    ) -> Result<Self, TlsError> {
        Err(TlsError::new(chain.as_ref(), "certificates", LEFT_OUT))
    }

    pub async fn connect(&self, _: Stream, _: &str) -> io::Result<Stream> {
        Err(io::Error::other(LEFT_OUT))
    }

    pub fn acceptor(&self, _: ClientAuth) -> Result<Acceptor, &'static str> {
        Err(LEFT_OUT)
    }
}

#[derive(Clone, Debug)]
pub enum Acceptor {}

impl Acceptor {
    pub async fn accept(&self, _: Stream) -> io::Result<(Stream, Option<Certificate>)> {
        match *self {}
    }
}

#[derive(Debug)]
pub enum Certificate {}

impl Certificate {
    pub fn subject(&self) -> Option<String> {
        match *self {}
    }

    pub fn names(&self, _: &str) -> bool {
        match *self {}
    }
}
