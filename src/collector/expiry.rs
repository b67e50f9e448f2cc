//! When a certificate ends, and from when on that is announced.

use std::iter::zip;

use anyhow::{Context, Result};
use rustls::pki_types::CertificateDer;

use crate::{
    drift::Time,
    hardware::{Text, counted},
};

const DAY: i64 = 86_400;
const NOTICE: i64 = 90 * DAY;

#[derive(Clone, Debug)]
pub struct Validity {
    /// "the CA certificate (CN=...)"
    pub what: String,
    pub start: Time,
    pub end: Time,
}

impl Validity {
    /// Of a served chain, and of those authorities that it rests on.
    pub fn of_chain(chain: &[CertificateDer], authorities: &[CertificateDer]) -> Result<Vec<Self>> {
        let parsed = chain.iter().chain(authorities).map(|der| x509_parser::parse_x509_certificate(der));
        let all: Vec<_> = parsed.map(|it| Ok(it?.1)).collect::<Result<_>>().context("a certificate is damaged")?;
        let (chain, authorities) = all.split_at(chain.len());
        let issuers = authorities.iter().filter(|ca| chain.iter().any(|link| link.issuer() == ca.subject()));
        let kinds = ["collector's"].into_iter().chain(std::iter::repeat("CA"));
        let validities = zip(kinds, chain.iter().chain(issuers)).map(|(kind, certificate)| Self {
            what: format!("the {kind} certificate ({})", Text::from(certificate.subject().to_string())),
            start: Time(certificate.validity().not_before.timestamp()),
            end: Time(certificate.validity().not_after.timestamp()),
        });
        Ok(validities.collect())
    }

    /// Stays the same for a day. A short-lived certificate is announced only in its last quarter, by when its tool
    /// should have renewed it.
    pub fn warning(&self, now: Time) -> Option<String> {
        let left = self.end.0 - now.0;
        let when = match usize::try_from(left.div_euclid(DAY)) {
            Ok(days) => format!("expires within {}", counted(days + 1, "day")),
            Err(_) => "has expired".into(),
        };
        (left < NOTICE.min((self.end.0 - self.start.0) / 4)).then(|| format!("{} {when}, at {}", self.what, self.end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notice_is_90_days_or_a_quarter_of_the_life() {
        let warning = |life: i64, left: i64| {
            let validity = Validity { what: "it".into(), start: Time(0), end: Time(life * DAY) };
            validity.warning(Time((life - left) * DAY + 1)).unwrap_or_default()
        };
        assert_eq!([warning(3650, 91), warning(90, 30)], ["", ""]);
        assert!(warning(3650, 90).starts_with("it expires within 90 days, at 1979-"));
        assert!(warning(90, 1).contains("within 1 day,") && warning(90, 0).contains("has expired"));
    }
}
