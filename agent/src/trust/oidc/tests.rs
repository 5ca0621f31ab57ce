use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use super::token::{Job, verify};
use super::{Binding, Keys};

const ISSUER: &str = "https://ci.example";

struct Issuer(EncodingKey);

impl Issuer {
    fn new() -> Self {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        Self(EncodingKey::from_ec_der(key.to_pkcs8v1().unwrap().as_ref()))
    }

    fn keys(&self) -> Keys {
        let key = Jwk::from_encoding_key(&self.0, Algorithm::ES256).unwrap();
        Keys::parse(
            json!({ "keys": [{"kty": "new"}, key] })
                .to_string()
                .as_bytes(),
        )
        .unwrap()
    }

    fn sign(&self, claims: &Value) -> String {
        jsonwebtoken::encode(&Header::new(Algorithm::ES256), claims, &self.0).unwrap()
    }

    fn judge(&self, token: &str) -> Result<Job, String> {
        let binding = binding(&["project_id=7", "ref=main"]).unwrap();
        verify(&binding, token, |_| Ok(self.keys())).map_err(|it| it.to_string())
    }
}

fn binding(claims: &[&str]) -> Result<Binding, String> {
    let claims = Vec::from_iter(claims.iter().map(ToString::to_string));
    Binding::new(ISSUER, "lab", &claims, None).map_err(|it| it.to_string())
}

fn claims() -> Value {
    let now = jiff::Timestamp::now().as_second();
    json!({ "iss": ISSUER, "aud": ["other", "lab"], "exp": now + 300, "project_id": 7, "ref": "main" })
}

#[test]
fn each_claim_is_checked() {
    let (issuer, now) = (Issuer::new(), jiff::Timestamp::now().as_second());
    issuer.judge(&issuer.sign(&claims())).unwrap();
    for (key, value, cause) in [
        ("iss", json!("https://ci.example/"), "its issuer is not"),
        ("iss", Value::Null, "no usable claim iss"),
        ("aud", json!("lab2"), "its audience is not"),
        ("aud", Value::Null, "no usable claim aud"),
        ("exp", json!(now - 60), "has expired"),
        ("exp", json!("never"), "no usable claim exp"),
        ("nbf", json!(now + 120), "not valid yet"),
        ("iat", json!(now + 120), "issued later"),
        ("project_id", json!("70"), "project_id is \"70\""),
        ("ref", json!("Main"), "ref is \"Main\""),
        ("ref", json!(["main"]), "lacks the claim ref"),
    ] {
        let mut wrong = claims();
        wrong[key] = value;
        let refusal = issuer.judge(&issuer.sign(&wrong)).unwrap_err();
        assert!(refusal.contains(cause), "{key}: {refusal}");
    }
}

#[test]
fn a_token_that_the_issuer_has_not_signed_learns_nothing() {
    let issuer = Issuer::new();
    let good = issuer.sign(&claims());
    let [_, body, _] = Vec::from_iter(good.split('.'))[..] else {
        panic!()
    };
    let public = EncodingKey::from_secret(&serde_json::to_vec(&issuer.keys()).unwrap()).unwrap();
    for token in [
        Issuer::new().sign(&claims()),
        // {"alg":"none"}
        format!("eyJhbGciOiJub25lIn0.{body}."),
        good[..=good.rfind('.').unwrap()].to_owned(),
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims(), &public).unwrap(),
        String::new(),
    ] {
        assert_eq!(
            issuer.judge(&token).unwrap_err(),
            super::token::untrusted().to_string()
        );
    }
}

#[test]
fn another_signature_does_not_make_another_token() {
    let (issuer, mut claims) = (Issuer::new(), claims());
    let id = |claims: &Value| issuer.judge(&issuer.sign(claims)).unwrap().id;
    assert_ne!(issuer.sign(&claims), issuer.sign(&claims));
    let first = id(&claims);
    assert_eq!(first, id(&claims));
    claims["jti"] = "a".into();
    assert_ne!(first, id(&claims));
}

#[test]
fn a_binding_that_others_could_meet_is_refused() {
    for (claims, cause) in [
        (&[][..], "no claim names your own project"),
        (&["ref=main", "environment=prod"], "no claim names"),
        (&["terraform_workspace_name=prod"], "no claim names"),
        (&["job_workflow_ref=a/b/c.yml@main"], "no claim names"),
        (&["repository="], "KEY=VALUE"),
        (&["repository=a/*"], "no wildcard"),
        (&["repository=a/b", "repository=a/c"], "twice"),
    ] {
        assert!(binding(claims).unwrap_err().contains(cause), "{claims:?}");
    }
    for issuer in [
        "http://ci.example",
        "http://127.0.0.1.example",
        "ci.example",
        "https://a:b@ci.example",
    ] {
        assert!(
            Binding::new(issuer, "lab", &["sub=a".into()], None).is_err(),
            "{issuer}"
        );
    }
}

#[test]
fn a_shared_secret_is_no_key_and_a_private_part_is_not_kept() {
    let parse = |key: Value| Keys::parse(json!({ "keys": [key] }).to_string().as_bytes());
    assert!(parse(json!({"kty": "oct", "k": "c2VjcmV0"})).is_err());
    assert!(parse(json!({"kty": "RSA", "use": "enc", "n": "AQAB", "e": "AQAB"})).is_err());
    let kept = parse(json!({"kty": "RSA", "n": "AQAB", "e": "AQAB", "d": "private"})).unwrap();
    assert!(!serde_json::to_string(&kept).unwrap().contains("private"));
}

#[test]
fn a_claim_that_any_pull_request_has_names_no_branch() {
    for (claim, names_one) in [
        ("sub=repo:a/b:ref:refs/heads/main", true),
        ("sub=repo:a/b:pull_request", false),
        ("ref_protected=true", true),
        ("ref_protected=false", false),
        ("terraform_run_phase=apply", true),
        ("terraform_run_phase=plan", false),
    ] {
        let binding = binding(&["project_id=7", claim]).unwrap();
        assert_eq!(binding.names_a_branch(), names_one, "{claim}");
    }
}
