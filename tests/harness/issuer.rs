//! An OIDC issuer on loopback, which also hands out tokens as a GitHub or Forgejo runner does.
//! It shares no code with the agent's JWT library.

use std::process::Command;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use rcgen::{KeyPair, PKCS_RSA_SHA256, SigningKey};
use serde_json::{Value, json};

use crate::{CLIENT, HttpServer, Reply, Request, Sandbox};

const BEARER: &str = "the-runners-secret";

pub struct Issuer {
    pub server: HttpServer,
    state: Arc<Mutex<State>>,
}

struct State {
    url: String,
    key: KeyPair,
    rotations: u32,
    tokens: u32,
    /// Replaces keys of the discovery document.
    description: Value,
}

impl State {
    fn keys(&self) -> Value {
        // The modulus of a 2048-bit RSAPublicKey in DER.
        let modulus = BASE64.encode(&self.key.public_key_raw()[9..265]);
        json!({"keys": [{"kty": "RSA", "alg": "RS256", "use": "sig", "kid": self.rotations.to_string(), "n": modulus, "e": "AQAB"}]})
    }

    fn token(&mut self, changes: &Value) -> String {
        self.tokens += 1;
        let now = jiff::Timestamp::now().as_second();
        let claims = json!({
            "iss": self.url, "aud": format!("pvehatch:pve1:{CLIENT}"), "jti": self.tokens.to_string(),
            "iat": now, "nbf": now - 600, "exp": now + 300, "run_id": "42", "event_name": "push",
            "sub": "repo:acme/infra:ref:refs/heads/main", "repository": "acme/infra", "ref": "refs/heads/main",
        });
        let header = json!({"typ": "JWT", "alg": "RS256", "kid": self.rotations.to_string()});
        let signed = [header, merged(claims, changes)]
            .map(|it| BASE64.encode(it.to_string()))
            .join(".");
        format!(
            "{signed}.{}",
            BASE64.encode(self.key.sign(signed.as_bytes()).unwrap())
        )
    }

    fn answer(&mut self, request: &Request) -> Reply {
        let is_runner = request.header("authorization") == Some(&format!("Bearer {BEARER}"));
        let body = match request.path.split_once("&audience=") {
            Some(("/token?api-version=2.0", audience)) if is_runner => {
                json!({"value": self.token(&json!({"aud": audience.replace("%3A", ":")}))})
            }
            Some(_) => return Reply::status(401),
            None if request.path == "/keys" => self.keys(),
            None if request.path == "/.well-known/openid-configuration" => merged(
                json!({"issuer": self.url, "jwks_uri": format!("{}/keys", self.url)}),
                &self.description,
            ),
            None => return Reply::status(404),
        };
        Reply::ok(body.to_string())
    }
}

fn merged(mut object: Value, changes: &Value) -> Value {
    for (key, value) in changes.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    object
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap()
}

impl Issuer {
    pub fn start() -> Self {
        let state = State {
            url: String::new(),
            key: new_key(),
            rotations: 0,
            tokens: 0,
            description: Value::Null,
        };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let server = HttpServer::start(move |request| shared.lock().unwrap().answer(request));
        state.lock().unwrap().url = server.url("");
        Self { server, state }
    }

    /// A new token of the main branch of acme/infra for the default client, but for these claims.
    pub fn token(&self, changes: Value) -> String {
        self.state.lock().unwrap().token(&changes)
    }

    pub fn keys(&self) -> String {
        self.state.lock().unwrap().keys().to_string()
    }

    /// Withdraws its key, and signs with a new one.
    pub fn rotate(&self) {
        let mut state = self.state.lock().unwrap();
        (state.key, state.rotations) = (new_key(), state.rotations + 1);
    }

    pub fn describe_itself(&self, changes: Value) {
        self.state.lock().unwrap().description = changes;
    }

    /// What a runner of GitHub or Forgejo gives a job.
    pub fn runner(&self) -> [(&'static str, String); 2] {
        [
            (
                "ACTIONS_ID_TOKEN_REQUEST_URL",
                self.server.url("/token?api-version=2.0"),
            ),
            ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", BEARER.to_owned()),
        ]
    }

    /// Has the default client trust acme/infra, with these further flags. Gives `PVEHATCH_OIDC`.
    #[track_caller]
    pub fn trust(&self, sb: &Sandbox, flags: &[&str]) -> String {
        let url = self.server.url("");
        let own = [
            "client",
            "trust",
            CLIENT,
            "--issuer",
            &url,
            "--claim",
            "repository=acme/infra",
        ];
        sb.agent_cli(own.iter().chain(flags))
            .ok()
            .stdout
            .trim()
            .to_owned()
    }
}

impl Sandbox {
    /// `program` with the empty home folder `job`, and of pvehatch's variables only `PVEHATCH_OIDC`.
    pub fn as_job(&self, program: &str, login: &str) -> Command {
        let (mut command, home) = (self.command(program), self.work_dir().join("job"));
        std::fs::create_dir_all(&home).unwrap();
        let path = command
            .get_envs()
            .find(|(key, _)| *key == "PATH")
            .and_then(|(_, it)| it.map(ToOwned::to_owned));
        command
            .env_clear()
            .env("PATH", path.unwrap())
            .env("HOME", &home)
            .env("TMPDIR", &home)
            .env("PVEHATCH_OIDC", login);
        command
    }
}
