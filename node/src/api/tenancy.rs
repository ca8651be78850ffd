//! The `Tenancy` service.

use quayside_client::stubs::tenancy_server::Tenancy;
use quayside_core::CATALOG;
use quayside_core::catalog::tenants::{self, Act, ROLES};
use quayside_protocol::internal::{TokenRecord, catalog_command::Change, query::Question};
use quayside_protocol::v1::*;
use tonic::{Request, Response, Status};

use super::access::{Call, open};
use super::{Api, Reply, named, one_of, unix_ms};
use crate::data_folder::{hash_token, new_token};

impl Call {
    /// Returns it with its secret.
    pub async fn add_token(&self, model: Token) -> Result<(Token, String), Status> {
        let (secret, detail) = (new_token(), format!("{}: {}", model.role, model.description));
        let hash = hash_token(&secret);
        let token = Token { id: tenants::token_id(&hash), active: true, created_ms: unix_ms(), ..model };
        let change = Change::AddToken(TokenRecord { token: Some(token.clone()), hash });
        self.change(change, &token.env, "token create", &token.id, detail).await?;
        Ok((token, secret))
    }
}

#[tonic::async_trait]
impl Tenancy for Api {
    async fn create_environment(&self, request: Request<EnvironmentRequest>) -> Reply<Environment> {
        let (call, EnvironmentRequest { name }) = open(request, Act::Administer)?;
        call.need_all_envs("create an environment")?;
        named("new environment", &name)?;
        call.change(Change::CreateEnvironment(name.clone()), &name, "env create", &name, String::new())
            .await?;
        Ok(Response::new(Environment { name, messaging: true, tier: None }))
    }

    async fn delete_environment(
        &self,
        request: Request<EnvironmentRequest>,
    ) -> Reply<DeleteEnvironmentResponse> {
        let (call, EnvironmentRequest { name }) = open(request, Act::Administer)?;
        call.need_all_envs("delete an environment")?;
        named("new environment", &name)?;
        call.change(Change::DeleteEnvironment(name.clone()), &name, "env delete", &name, String::new())
            .await?;
        Ok(Response::new(DeleteEnvironmentResponse {}))
    }

    async fn list_environments(
        &self,
        request: Request<ListEnvironmentsRequest>,
    ) -> Reply<ListEnvironmentsResponse> {
        let (call, _) = open(request, Act::Read)?;
        let tenants = call.catalog().tenants.clone();
        let Environment { messaging, tier, .. } = tenants.cluster.clone().unwrap_or_default();
        let environments = tenants.environments.values().filter(|it| call.sees(&it.name)).cloned().collect();
        Ok(Response::new(ListEnvironmentsResponse {
            environments,
            messaging,
            tier: tier.filter(|_| call.sees("")),
        }))
    }

    /// Like a tier, the switch is the operator's hold on an environment, so its own admin cannot undo it.
    async fn set_messaging(&self, request: Request<SetMessagingRequest>) -> Reply<SetMessagingResponse> {
        let (call, request) = open(request, Act::Administer)?;
        call.need_all_envs("switch messaging")?;
        let env = call.scope(&request.env, request.all_envs)?.unwrap_or_default();
        let detail = if request.on { "on" } else { "off" };
        let change = Change::SetMessaging(SetMessagingRequest { env: env.clone(), ..request });
        call.change(change, &env, "env messaging", &env, detail.into()).await?;
        Ok(Response::new(SetMessagingResponse {}))
    }

    async fn set_tier(&self, request: Request<SetTierRequest>) -> Reply<SetTierResponse> {
        let (call, request) = open(request, Act::Administer)?;
        call.need_all_envs("set a tier")?;
        let env = call.scope(&request.env, request.all_envs)?.unwrap_or_default();
        let detail = match &request.tier {
            None => "none".into(),
            Some(Tier { name, monthly_limit, refuse }) => {
                named("tier", name)?;
                format!(
                    "{name}: {} at {monthly_limit} messages a month",
                    if *refuse { "refuses" } else { "warns" }
                )
            }
        };
        call.change(
            Change::SetTier(SetTierRequest { env: env.clone(), ..request }),
            &env,
            "env tier",
            &env,
            detail,
        )
        .await?;
        self.check_quotas().await;
        Ok(Response::new(SetTierResponse {}))
    }

    async fn get_usage(&self, request: Request<GetUsageRequest>) -> Reply<GetUsageResponse> {
        let (call, GetUsageRequest { env, all_envs, month }) = open(request, Act::Read)?;
        self.usage_report(call.scope(&env, all_envs)?.as_deref(), &month).await.map(Response::new)
    }

    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Reply<CreateTokenResponse> {
        let (call, CreateTokenRequest { env, all_envs, description, role }) = open(request, Act::Administer)?;
        let env = call.scope(&env, all_envs)?.unwrap_or_default();
        one_of("role", if role.is_empty() { "none" } else { &role }, &ROLES)?;
        named("token's description", &description)?;
        let (token, secret) = call.add_token(Token { description, env, role, ..Token::default() }).await?;
        Ok(Response::new(CreateTokenResponse { token: Some(token), secret }))
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Reply<ListTokensResponse> {
        let (call, filter) = open(request, Act::Read)?;
        one_of("role", &filter.role, &ROLES)?;
        let (env, search) = (call.scope(&filter.env, filter.all_envs)?, filter.search.to_lowercase());
        let mut tokens: Vec<_> =
            call.catalog().tenants.tokens.values().filter_map(|it| it.token.clone()).collect();
        tokens.retain(|token| {
            // Those for all environments work in this one too.
            call.sees(&token.env)
                && env.as_ref().is_none_or(|env| *env == token.env || token.env.is_empty())
                && (token.id.contains(&search) || token.description.to_lowercase().contains(&search))
                && (filter.role.is_empty() || filter.role == token.role)
                && filter.active.is_none_or(|active| active == token.active)
        });
        tokens.sort_by(|a, b| (a.created_ms, &a.description).cmp(&(b.created_ms, &b.description)));
        Ok(Response::new(ListTokensResponse { tokens }))
    }

    async fn set_token_active(&self, request: Request<SetTokenActiveRequest>) -> Reply<Token> {
        let (call, request) = open(request, Act::Administer)?;
        let token = call.catalog().tenants.tokens.get(&request.id).and_then(|record| record.token.clone());
        let token = token
            .filter(|token| call.sees(&token.env))
            .ok_or_else(|| Status::not_found("no token has that id"))?;
        let (active, action) =
            (request.active, if request.active { "token activate" } else { "token deactivate" });
        call.change(
            Change::SetTokenActive(request),
            &token.env,
            action,
            &token.id,
            token.description.clone(),
        )
        .await?;
        Ok(Response::new(Token { active, ..token }))
    }

    async fn list_audit(&self, request: Request<ListAuditRequest>) -> Reply<ListAuditResponse> {
        let (call, ListAuditRequest { env, all_envs, mut from }) = open(request, Act::Read)?;
        let env = call.scope(&env, all_envs)?;
        loop {
            let mut entries = call.ask("the catalog", CATALOG, Question::AuditFrom(from)).await?.audit;
            let next = entries.last().map(|last| last.number + 1);
            entries.retain(|entry| env.as_ref().is_none_or(|env| *env == entry.env));
            match next {
                Some(next) if entries.is_empty() => from = next,
                _ => return Ok(Response::new(ListAuditResponse { entries })),
            }
        }
    }
}
