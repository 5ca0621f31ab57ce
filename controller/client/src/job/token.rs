//! Gets a job's OIDC token as its CI system offers it. No error quotes a token.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use pvehatch_proto::v1::ErrorReason;
use ureq::tls::{Certificate, RootCerts, TlsConfig, TlsProvider};

use crate::{Error, Result};

/// Each holds a token: the name for GitLab's `id_tokens`, and HCP Terraform's two.
const GIVEN: [&str; 3] = [
    "PVEHATCH_OIDC_TOKEN",
    "TFC_WORKLOAD_IDENTITY_TOKEN_PVEHATCH",
    "TFC_WORKLOAD_IDENTITY_TOKEN",
];

/// A node takes 16 KiB, with the signing request.
const MOST_BYTES: usize = 12 << 10;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Has no `Debug`, because it holds secrets.
#[derive(Clone)]
pub(crate) enum TokenSource {
    /// The job has this one token.
    Given(String),
    /// GitHub and Forgejo give one at each request.
    Actions {
        url: String,
        bearer: String,
        audience: String,
    },
}

impl TokenSource {
    pub fn from_env(audience: &str) -> Result<Self> {
        let variable =
            |name| Some(env::var(name).ok()?.trim().to_owned()).filter(|it| !it.is_empty());
        if let Some(token) = GIVEN.into_iter().find_map(variable) {
            return Ok(Self::Given(token));
        }
        if let Some((url, bearer)) =
            variable("ACTIONS_ID_TOKEN_REQUEST_URL").zip(variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN"))
        {
            return Ok(Self::Actions {
                url,
                bearer,
                audience: audience.to_owned(),
            });
        }
        Err(Error::new(ErrorReason::NotEnrolled, "PVEHATCH_OIDC is set, but this job has no OIDC token")
            .hint("on GitHub, the job needs `permissions: { id-token: write }`, and on Forgejo `enable-openid-connect: true`")
            .hint(format!("on GitLab, it needs `id_tokens: {{ PVEHATCH_OIDC_TOKEN: {{ aud: \"{audience}\" }} }}`"))
            .hint(format!("on HCP Terraform, set TFC_WORKLOAD_IDENTITY_AUDIENCE_PVEHATCH to {audience}")))
    }

    pub fn gives_more(&self) -> bool {
        matches!(self, Self::Actions { .. })
    }

    pub async fn token(&self) -> Result<String> {
        let token = match self.clone() {
            Self::Given(token) => token,
            Self::Actions {
                url,
                bearer,
                audience,
            } => {
                let asked =
                    tokio::task::spawn_blocking(move || ask(&url, &bearer, &audience)).await;
                asked
                    .unwrap_or_else(|error| Err(error.to_string()))
                    .map_err(|cause| {
                        let message = format!(
                            "cannot get the job's token from ACTIONS_ID_TOKEN_REQUEST_URL: {cause}"
                        );
                        Error::new(ErrorReason::Unavailable, message)
                    })?
            }
        };
        if token.len() > MOST_BYTES {
            return Err(crate::input::too_large("the job's token", MOST_BYTES));
        }
        Ok(token)
    }
}

fn ask(url: &str, bearer: &str, audience: &str) -> Result<String, String> {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = Vec::from_iter(roots.iter().map(|it| Certificate::from_der(it).to_owned()));
    let tls = TlsConfig::builder()
        .provider(TlsProvider::Rustls)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(RootCerts::new_with_certs(&roots));
    let config = ureq::config::Config::builder()
        .tls_config(tls.build())
        .timeout_global(Some(TIMEOUT))
        .max_redirects(0);
    let request = config
        .build()
        .new_agent()
        .get(url)
        .query("audience", audience);
    let answer = (request
        .header("Authorization", format!("Bearer {bearer}"))
        .call())
    .and_then(|mut it| it.body_mut().read_to_vec())
    .map_err(|error| match error {
        // Their text may quote the request.
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
            "the URL or its token is malformed".to_owned()
        }
        other => other.to_string(),
    })?;
    let answer: serde_json::Value = serde_json::from_slice(&answer).unwrap_or_default();
    answer["value"]
        .as_str()
        .map(str::to_owned)
        .ok_or_else(|| "the answer holds no token".to_owned())
}
