//! The provider as a whole: its settings, and which resource a call goes to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use pvehatch_client::{Client, Contexts, IdentitySource};
use pvehatch_proto::v1::GuestKind;
use pvehatch_terraform::files::FileKind;
use tokio::sync::Mutex;

use crate::data;
use crate::derive::Api;
use crate::diagnostics::waits_for;
use crate::protocol::{
    Attribute, Call, Diagnostic, Planned, Presence, Provider, Schema, Schemas, State, Type, Value,
};
use crate::resources::{File, Guest, Pin, Resource};

const RESOURCES: [(&str, &dyn Resource); 5] = [
    ("pvehatch_cloudinit_pin", &Pin),
    ("pvehatch_container", &Guest(GuestKind::Container)),
    ("pvehatch_image", &File(FileKind::Image)),
    ("pvehatch_snippet", &File(FileKind::Snippet)),
    ("pvehatch_vm", &Guest(GuestKind::Vm)),
];

pub struct Pvehatch {
    schemas: Schemas,
    /// With the cluster that the configuration insists on.
    client: OnceLock<(Client, Option<String>)>,
    /// The images and snippets of this plan. Terraform plans them before what refers to them.
    planned_volumes: Mutex<BTreeSet<String>>,
}

impl Pvehatch {
    pub fn new() -> anyhow::Result<Self> {
        let api = Api::load()?;
        let mut resources = BTreeMap::new();
        for (name, resource) in RESOURCES {
            resources.insert(name, resource.schema(&api)?);
        }
        Ok(Self {
            schemas: Schemas {
                provider: settings(),
                resources,
                data_sources: data::schemas(&api)?,
            },
            client: OnceLock::new(),
            planned_volumes: Mutex::default(),
        })
    }

    async fn client(&self, call: &mut Call<'_>) -> Result<&Client, Diagnostic> {
        let client = self.client.get();
        let (client, cluster) =
            client.ok_or_else(|| Diagnostic::new("The provider is not configured", ""))?;
        if let Some(wanted) = cluster {
            client
                .require_cluster(wanted)
                .await
                .map_err(|it| it.at([""; 0]))?;
        }
        call.warnings
            .extend(client.take_warnings().iter().map(Into::into));
        Ok(client)
    }
}

fn settings() -> Schema {
    let text =
        |name, description| Attribute::new(name, Type::String, Presence::Optional, description);
    Schema::new(
        "With no settings, the provider has the same identity as the CLI: `PVEHATCH_IDENTITY`, \
         `PVEHATCH_OIDC`, `PVEHATCH_CONTEXT`, `PVEHATCH_CONFIG`, or the current context.",
        vec![
            text(
                "cluster",
                "The name of the cluster, as `pvehatch status` shows it. With any other, nothing is read or changed.",
            ),
            text("context", "The name of a context."),
            text("identity_file", "The path of an identity file."),
            text(
                "identity",
                "The content of an identity file. Its certificate cannot be renewed.",
            )
            .sensitive(),
        ],
    )
}

fn resource(call: &Call<'_>) -> Result<&'static dyn Resource, Diagnostic> {
    let found = RESOURCES
        .into_iter()
        .find(|(name, _)| *name == call.type_name);
    let unknown = || Diagnostic::new(format!("There is no resource {}", call.type_name), "");
    found.map(|(_, resource)| resource).ok_or_else(unknown)
}

#[tonic::async_trait]
impl Provider for Pvehatch {
    fn schemas(&self) -> &Schemas {
        &self.schemas
    }

    fn configure(&self, config: Value) -> Result<(), Diagnostic> {
        if !config.is_known() {
            let detail = "Planning asks the nodes, so the identity cannot wait for the apply.";
            return Err(Diagnostic::new("The identity is not known yet", detail));
        }
        let source = match ["context", "identity_file", "identity"].map(|it| config.get(it).text())
        {
            [None, None, None] => IdentitySource::from_env()?,
            [Some(name), None, None] => Contexts::of_user()?.source(name)?,
            [None, Some(path), None] => IdentitySource::File(path.into()),
            [None, None, Some(content)] => IdentitySource::Content(content.into()),
            _ => {
                let detail = "Give only one of context, identity and identity_file.";
                return Err(Diagnostic::new("Two identities", detail).at(["identity"]));
            }
        };
        let client = Client::new(source)?;
        let cluster = config.get("cluster").text().map(str::to_owned);
        self.client.get_or_init(|| (client, cluster));
        Ok(())
    }

    fn validate(&self, call: &mut Call<'_>, config: &Value) -> Result<(), Diagnostic> {
        match config.is_known() {
            true => resource(call)?.validate(config),
            false => Ok(()),
        }
    }

    async fn read(&self, call: &mut Call<'_>, state: &State) -> Result<Value, Diagnostic> {
        resource(call)?.read(self.client(call).await?, state).await
    }

    async fn plan(
        &self,
        call: &mut Call<'_>,
        prior: &State,
        config: Value,
    ) -> Result<Planned, Diagnostic> {
        let (resource, client) = (resource(call)?, self.client(call).await?);
        if config.is_null() {
            resource.destroy(client, call, prior, true).await?;
            return Ok(Planned::default());
        }
        let planned = resource.plan(client, call, prior, config).await?;
        let mut volumes = self.planned_volumes.lock().await;
        call.warnings
            .retain(|warning| !waits_for(warning, &volumes));
        volumes.extend(planned.value.get("volume_id").text().map(str::to_owned));
        Ok(planned)
    }

    async fn apply(
        &self,
        call: &mut Call<'_>,
        prior: &State,
        planned: Value,
    ) -> Result<Value, Diagnostic> {
        let (resource, client) = (resource(call)?, self.client(call).await?);
        if planned.is_null() {
            resource.destroy(client, call, prior, false).await?;
            return Ok(Value::Null);
        }
        resource.apply(client, call, prior, planned).await
    }

    async fn import(&self, call: &mut Call<'_>, id: &str) -> Result<State, Diagnostic> {
        let client = self.client(call).await?;
        let value = resource(call)?.import(client, call, id.trim()).await?;
        Ok(crate::resources::imported(value))
    }

    async fn read_data(&self, call: &mut Call<'_>, config: Value) -> Result<Value, Diagnostic> {
        data::read(self.client(call).await?, call.type_name, config).await
    }
}
