//! Exchanges and their bindings.

use quayside_core::catalog::{self, Catalog, EXCHANGE_TYPES, Wiring};
use quayside_protocol::internal::{Wire, catalog_command, wire::Change};
use quayside_protocol::v1::{Binding, BindingRequest, DeleteExchangeRequest, ExchangeInfo, ExchangeSpec};
use serde_json::{Value, json};
use tonic::Status;

use super::access::{Call, need_shared};
use super::{one_of, refused};
use crate::config::check_name;

/// Of an argument's name, which is an AMQP short string, and of its value before that is parsed.
const ARGUMENT_BYTES_MAX: (usize, usize) = (255, 4096);

fn info(wiring: &Wiring, spec: &ExchangeSpec) -> ExchangeInfo {
    ExchangeInfo { spec: Some(spec.clone()), bindings: wiring.bindings_of(&spec.name).collect() }
}

fn no_exchange(name: &str) -> Status {
    Status::not_found(format!("there is no exchange {name:?}"))
}

pub fn describe_arguments(binding: &Binding) -> String {
    binding.arguments.iter().map(|(name, text)| format!("{name}={text}")).collect::<Vec<_>>().join(", ")
}

/// Routing compares arguments with headers as texts, so each value must be written the one way that a header is.
fn canonical(mut binding: Binding) -> Result<Binding, String> {
    if binding.exchange.is_empty() {
        return Err("a binding needs an exchange; the default one routes by queue names alone".into());
    }
    if binding.queue.is_empty() == binding.to_exchange.is_empty() {
        return Err("a binding needs either queue or to_exchange".into());
    }
    let (name_max, value_max) = ARGUMENT_BYTES_MAX;
    for (name, text) in &mut binding.arguments {
        if name.len() > name_max || text.len() > value_max {
            return Err(format!("an argument's name may have {name_max} bytes, and its value {value_max}"));
        }
        let value: Value = serde_json::from_str(text)
            .map_err(|error| format!("the argument {name:?} is not JSON, such as \"pdf\" or 5: {error}"))?;
        *text = value.to_string();
    }
    Ok(binding)
}

impl Call {
    pub fn exchanges(&self, env: &str) -> Result<Vec<ExchangeInfo>, Status> {
        let catalog = self.catalog();
        let wiring = catalog.wiring(&self.env(env)?);
        Ok(wiring.exchanges().map(|spec| info(wiring, spec)).collect())
    }

    pub fn exchange(&self, env: &str, name: &str) -> Result<ExchangeInfo, Status> {
        let catalog = self.catalog();
        let wiring = catalog.wiring(&self.env(env)?);
        wiring.exchange(name).map(|spec| info(wiring, spec)).ok_or_else(|| no_exchange(name))
    }

    pub async fn create_exchange(&self, env: &str, mut spec: ExchangeSpec) -> Result<ExchangeInfo, Status> {
        let env = self.env(env)?;
        check_name("new exchange", &spec.name).map_err(Status::invalid_argument)?;
        one_of("type", &spec.r#type, &EXCHANGE_TYPES)?;
        if spec.r#type.is_empty() {
            spec.r#type = "direct".into();
        }
        let latest = self.latest_catalog().await?;
        if latest.wiring(&env).exchange(&spec.name).is_some() {
            return Err(Status::already_exists(format!("an exchange is named {:?} already", spec.name)));
        }
        self.rewire(&latest, env, Change::Declare(spec.clone()), json!(spec).to_string()).await?;
        Ok(ExchangeInfo { spec: Some(spec), bindings: Vec::new() })
    }

    pub async fn delete_exchange(&self, request: DeleteExchangeRequest) -> Result<(), Status> {
        let (env, latest) = (self.env(&request.env)?, self.latest_catalog().await?);
        let delete = if request.if_unused { Change::DeleteIfUnused } else { Change::Delete };
        let existed = self.rewire(&latest, env, delete(request.exchange.clone()), String::new()).await?;
        if existed { Ok(()) } else { Err(no_exchange(&request.exchange)) }
    }

    pub async fn set_binding(&self, request: BindingRequest, bound: bool) -> Result<Binding, Status> {
        let env = self.env(&request.env)?;
        let binding = canonical(request.binding.unwrap_or_default()).map_err(Status::invalid_argument)?;
        let latest = self.latest_catalog().await?;
        if !binding.queue.is_empty() {
            need_shared(&*self.application_queue(&env, &binding.queue)?)?;
        }
        let change = if bound { Change::Bind } else { Change::Unbind }(binding.clone());
        if !self.rewire(&latest, env, change, describe_arguments(&binding)).await? && !bound {
            return Err(Status::not_found("there is no binding with those ends, routing key and arguments"));
        }
        Ok(binding)
    }

    /// Returns whether anything changes. Only then is it committed, and noted in the audit log.
    async fn rewire(
        &self,
        latest: &Catalog,
        env: String,
        change: Change,
        detail: String,
    ) -> Result<bool, Status> {
        let (action, target) = catalog::describe_wire(&change);
        let audit = self.audit(&env, action, &target, detail);
        let (change, mut after) =
            (catalog_command::Change::Wire(Wire { env, change: Some(change) }), latest.clone());
        after.change(change.clone()).map_err(refused)?;
        let changes = after.revision > latest.revision;
        if changes {
            self.commit(Some(change), vec![audit]).await?;
        }
        Ok(changes)
    }
}
