//! Checks a job's token against a binding. No error quotes the token, or tells what was expected
//! to someone whom the issuer has not vouched for.

use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, KeyAlgorithm};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use pvehatch_model::error::{Error, Reason, Result};
use serde_json::Value;

use super::{Binding, Keys};
use crate::trust::enrolment::hash;

/// By how many seconds the issuer's clock may differ from the node's.
pub(super) const LEEWAY: u64 = 30;

/// What the issuer says of a job.
#[derive(Debug)]
pub struct Job {
    /// The same for every spelling of one token, in hex.
    pub(super) id: String,
    /// The token's end, in seconds since 1970.
    pub(super) expires: i64,
    /// For the audit log.
    pub description: String,
}

/// The same for every name, whether or not there is such a client.
pub(super) fn untrusted() -> Error {
    rejected("it is not signed by an issuer that this identity trusts")
        .hint("`pvehatchd client show NAME` lists what a client trusts")
}

fn rejected(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Reason::TokenRejected,
        format!("the job's token is refused: {cause}"),
    )
}

pub(super) fn verify(
    binding: &Binding,
    token: &str,
    keys: impl FnOnce(Option<&str>) -> Result<Keys>,
) -> Result<Job> {
    let header = jsonwebtoken::decode_header(token).ok();
    let header = header
        .filter(|it| it.alg.family() != AlgorithmFamily::Hmac)
        .ok_or_else(untrusted)?;
    let mut validation = Validation::new(header.alg);
    validation.set_required_spec_claims(&["exp", "iss", "aud"]);
    validation.set_issuer(&[&binding.issuer]);
    validation.set_audience(&[&binding.audience]);
    (validation.validate_nbf, validation.leeway) = (true, LEEWAY);

    let keys = keys(header.kid.as_deref())?;
    let suits = |key: &&Jwk| {
        key.common
            .key_algorithm
            .is_none_or(|it| it == KeyAlgorithm::from(header.alg))
    };
    let suitable = keys
        .named(header.kid.as_deref())
        .filter(suits)
        .flat_map(DecodingKey::from_jwk);
    let mut verdicts =
        suitable.filter_map(
            |key| match jsonwebtoken::decode::<Value>(token, &key, &validation) {
                Ok(decoded) => Some(Ok(decoded.claims)),
                Err(error) => fault(error.kind(), binding).map(|it| Err(rejected(it))),
            },
        );
    let claims = verdicts.next().ok_or_else(untrusted)??;

    let now = Timestamp::now().as_second();
    if claims["iat"]
        .as_f64()
        .is_some_and(|it| it > (now + LEEWAY.cast_signed()) as f64)
    {
        return Err(rejected(
            "it was issued later than now, by the node's clock",
        ));
    }
    for (key, wanted) in &binding.claims {
        match text(&claims[key]) {
            Some(value) if value == *wanted => {}
            Some(value) => {
                return Err(rejected(format_args!(
                    "its claim {key} is {:?}, which is not trusted",
                    format!("{value:.200}")
                )));
            }
            None => return Err(rejected(format_args!("it lacks the claim {key}"))),
        }
    }
    // A signature can be written in more than one way, so it is no part of the id.
    let signed = token.rsplit_once('.').map_or(token, |(signed, _)| signed);
    let own = text(&claims["jti"]).unwrap_or_else(|| signed.to_owned());
    let told = [
        "sub",
        "actor",
        "user_login",
        "run_id",
        "job_id",
        "terraform_run_id",
    ];
    let told = told
        .iter()
        .filter_map(|key| Some(format!("{key}={:.200}", text(&claims[key])?)));
    Ok(Job {
        id: format!(
            "{:.32}",
            hash(format!("{} {own}", binding.issuer).as_bytes())
        ),
        expires: claims["exp"]
            .as_f64()
            .map_or(i64::MAX, |it| it.ceil() as i64),
        description: Vec::from_iter(told).join(", "),
    })
}

/// What is wrong with a token that this key has signed. `None` if it has not.
fn fault(error: &ErrorKind, binding: &Binding) -> Option<String> {
    Some(match error {
        ErrorKind::ExpiredSignature => "it has expired, by the node's clock".to_owned(),
        ErrorKind::ImmatureSignature => "it is not valid yet, by the node's clock".to_owned(),
        ErrorKind::InvalidIssuer => format!("its issuer is not exactly {}", binding.issuer),
        ErrorKind::InvalidAudience => format!("its audience is not {}", binding.audience),
        ErrorKind::MissingRequiredClaim(key) | ErrorKind::InvalidClaimFormat(key) => {
            format!("it has no usable claim {key}")
        }
        _ => return None,
    })
}

fn text(claim: &Value) -> Option<String> {
    match claim {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(claim.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}
