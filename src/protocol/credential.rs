//! The one line that an agent needs: `hwmuster1 HOST:PORT TOKEN CA[,CA...]`, each CA as base64 of its DER form.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use rustls::pki_types::{CertificateDer, ServerName};

use crate::hardware::{Text, serde_as_string};

const TAG: &str = "hwmuster1";

#[derive(Clone, Debug)]
pub struct Credential {
    pub address: Address,
    pub token: Token,
    pub authorities: Vec<CertificateDer<'static>>,
}

impl Credential {
    pub fn line(&self) -> String {
        let authorities = self.authorities.iter().map(|der| BASE64_STANDARD.encode(der)).join(",");
        format!("{TAG} {} {} {authorities}\n", self.address, self.token.reveal())
    }
}

impl FromStr for Credential {
    type Err = anyhow::Error;

    /// No error quotes the text, since it holds a secret.
    fn from_str(text: &str) -> Result<Self> {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let words = lines.flat_map(str::split_whitespace).collect_vec();
        ensure!(!words.is_empty(), "it is empty");
        ensure!(!text.starts_with('\u{feff}'), "it starts with a byte order mark");
        ensure!(words[0] == TAG, "it does not start with the word {TAG}");
        let [_, address, token, authorities] = words[..] else {
            bail!("it has {} words instead of 4, so it was cut, wrapped or pasted twice", words.len());
        };
        ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "its token is damaged");
        let authorities = authorities.split(',').map(|der| BASE64_STANDARD.decode(der).map(CertificateDer::from));
        Ok(Self {
            address: address.parse().ok().context("its second word is not HOST:PORT")?,
            token: Token(token.to_owned()),
            authorities: authorities.try_collect().ok().context("its CA certificate is damaged or cut short")?,
        })
    }
}

/// A secret. It has no `Display`, and `Debug` hides it.
#[derive(Clone)]
pub struct Token(pub String);

impl Token {
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// What the collector stores. A token is 256 random bits, so a plain hash is enough.
    pub fn hash(&self) -> String {
        super::sha256(self.0.as_bytes())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// Where agents reach the collector.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: ServerName<'static>,
    pub port: u16,
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (host, port) = text.trim_start_matches("https://").trim_end_matches('/').rsplit_once(':')?;
            let host = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).ok()?;
            Some(Self { host, port: port.parse().ok().filter(|&port| port != 0)? })
        };
        parse().with_context(|| format!("{} is not HOST:PORT, with a port from 1 to 65535", Text::excerpt(text)))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.to_str() {
            host if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

serde_as_string!(Address);

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = "hwmuster1 [::1]:7443 s3cret AAEC,AwQF\n";

    #[test]
    fn survives_an_editor() {
        let saved = format!("# for the GPU image\r\n\r\n  {}\r\n\r\n", LINE.trim());
        assert_eq!(saved.parse::<Credential>().unwrap().line(), LINE);
    }

    #[test]
    fn damage_is_named_without_the_secret() {
        for (text, cause) in [("", "empty"), (&LINE[..28], "3 words"), (&LINE[..31], "cut short"), ("s3cret", "start")]
        {
            let error = format!("{:#}", text.parse::<Credential>().unwrap_err());
            assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
        }
    }
}
