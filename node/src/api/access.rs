//! Who calls, and what they may reach. Each handler starts with a [`Call`], and finds things only through it.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use quayside_client::not_taken;
use quayside_core::catalog::tenants::{self, Act};
use quayside_core::catalog::{self, Catalog, DEFAULT_ENV};
use quayside_core::{CATALOG, GroupId};
use quayside_protocol::internal::{Answer, QueueRecord, catalog_command::Change, query::Question};
use quayside_protocol::v1::{AuditEntry, Token};
use tonic::{Request, Status};

use super::{Api, LEADER_WAIT, committed, from_leader, refused};
use crate::data_folder::hash_token;
use crate::runtime::View;
use crate::transport::Pass;

/// A caller whose role has not been checked yet.
#[derive(Clone)]
pub struct Caller(Call);

#[derive(Clone)]
pub struct Call {
    pub api: Api,
    pub token: Arc<Token>,
}

fn hears_catalog(view: &View) -> bool {
    let voters = &view.catalog.membership.voters;
    voters.iter().filter(|&&voter| view.peers.is_up(voter)).count() > voters.len() / 2
}

fn deactivated() -> Status {
    Status::unauthenticated("the token has been deactivated")
}

fn out_of_touch() -> Status {
    Status::unavailable(
        "this node is out of touch with a majority of the cluster, so it cannot vouch for tokens",
    )
}

fn messaging_off(env: &str) -> Status {
    Status::failed_precondition(format!("messaging is switched off for the environment {env:?}"))
}

/// A queue that is exclusive to an AMQP connection is that connection's to take from and to change.
pub fn need_shared(queue: &QueueRecord) -> Result<(), Status> {
    if catalog::is_exclusive(queue) {
        return Err(Status::failed_precondition(format!(
            "{:?} is exclusive to the AMQP connection that declared it; others may only send to it or delete it",
            catalog::name(queue)
        )));
    }
    Ok(())
}

impl Api {
    pub fn authenticate(&self, headers: &HeaderMap) -> Result<Caller, Status> {
        let header = headers.get("authorization").and_then(|header| header.to_str().ok()?.split_once(' '));
        let Some((_, secret)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            let message = "a token is needed; the first one is in admin.token, in a node's data folder";
            return Err(Status::unauthenticated(message));
        };
        let catalog = self.node.view().catalog;
        if catalog.revision == 0 {
            let message = "this node has not joined its cluster yet; a new one forms once all seeds run";
            return Err(not_taken(Status::unavailable(message)));
        }
        match tenants::find_token(&catalog.tenants, &hash_token(secret)) {
            Some(token) if token.active => {
                Ok(Caller(Call { api: self.clone(), token: Arc::new(token.clone()) }))
            }
            Some(_) => Err(deactivated()),
            None => Err(Status::unauthenticated("the token is not valid in this cluster")),
        }
    }

    /// A node starts out of touch, as it may have been away for any time.
    pub async fn watch_touch(self, grace: Duration) {
        let mut views = self.node.views();
        while views.wait_for(hears_catalog).await.is_ok() {
            self.in_touch.send_if_modified(|in_touch| !std::mem::replace(in_touch, true));
            drop(views.wait_for(|view| !hears_catalog(view)).await);
            if tokio::time::timeout(grace, async { drop(views.wait_for(hears_catalog).await) }).await.is_err()
            {
                tracing::warn!("out of touch with the catalog, so tokens serve only for listings");
                self.in_touch.send_replace(false);
            }
        }
    }
}

impl Caller {
    pub fn may(self, act: Act) -> Result<Call, Status> {
        let role = &self.0.token.role;
        if !tenants::allows(role, act) {
            return Err(Status::permission_denied(format!("a {role} token cannot make this call")));
        }
        if act != Act::Read {
            self.0.need_touch().map_err(not_taken)?;
        }
        Ok(self.0)
    }
}

impl Pass for Caller {
    fn id(&self) -> &str {
        &self.0.token.id
    }

    async fn withdrawn(self) {
        self.0.api.node.view_when(|view| !self.0.is_active(view)).await;
    }
}

pub fn open<T>(mut request: Request<T>, act: Act) -> Result<(Call, T), Status> {
    let caller =
        request.extensions_mut().remove::<Caller>().ok_or_else(|| Status::unauthenticated("no token"))?;
    Ok((caller.may(act)?, request.into_inner()))
}

impl Call {
    pub fn need_touch(&self) -> Result<(), Status> {
        if *self.api.in_touch.borrow() { Ok(()) } else { Err(out_of_touch()) }
    }

    pub fn need_all_envs(&self, to: &str) -> Result<(), Status> {
        match self.token.env.as_str() {
            "" => Ok(()),
            env => Err(Status::permission_denied(format!("a token that is bound to {env:?} cannot {to}"))),
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.api.node.view().catalog
    }

    pub fn sees(&self, env: &str) -> bool {
        self.token.env.is_empty() || self.token.env == env
    }

    /// The refusal is the same whether or not another's environment exists.
    pub fn env(&self, name: &str) -> Result<String, Status> {
        let name = [name, &self.token.env, DEFAULT_ENV]
            .into_iter()
            .find(|name| !name.is_empty())
            .unwrap_or_default();
        if !self.sees(name) {
            self.need_all_envs("reach another environment")?;
        }
        if !self.catalog().tenants.environments.contains_key(name) {
            return Err(Status::not_found(format!("there is no environment {name:?}")));
        }
        Ok(name.to_owned())
    }

    /// `None` is the whole cluster.
    pub fn scope(&self, env: &str, all_envs: bool) -> Result<Option<String>, Status> {
        if all_envs {
            self.need_all_envs("reach all environments").map(|()| None)
        } else {
            self.env(env).map(Some)
        }
    }

    pub fn queue(&self, env: &str, name: &str) -> Result<Arc<QueueRecord>, Status> {
        let queue = self.catalog().queue(&self.env(env)?, name).cloned();
        queue.ok_or_else(|| Status::not_found(format!("there is no queue or stream {name:?}")))
    }

    /// One that is no stream's.
    pub fn application_queue(&self, env: &str, name: &str) -> Result<Arc<QueueRecord>, Status> {
        let queue = self.queue(env, name)?;
        if queue.stream.is_some() {
            let message = format!("{name:?} is a stream's queue, which only its connector and parsers use");
            return Err(Status::failed_precondition(message));
        }
        Ok(queue)
    }

    /// One that takes sends and gets now.
    pub fn open_queue(&self, env: &str, name: &str) -> Result<Arc<QueueRecord>, Status> {
        let queue = self.application_queue(env, name)?;
        if tenants::is_messaging_on(&self.catalog().tenants, &queue.env) {
            Ok(queue)
        } else {
            Err(messaging_off(&queue.env))
        }
    }

    fn is_active(&self, view: &View) -> bool {
        tenants::is_token_active(&view.catalog.tenants, &self.token.id)
    }

    /// Returns once a call that sends or takes messages in `env` may no longer go on.
    pub async fn revoked(&self, env: &str) -> Status {
        let objection = |view: &View| match self.is_active(view) {
            true => (!tenants::is_messaging_on(&view.catalog.tenants, env)).then(|| messaging_off(env)),
            false => Some(deactivated()),
        };
        let mut in_touch = self.api.in_touch.subscribe();
        tokio::select! {
            view = self.api.node.view_when(|view| objection(view).is_some()) => objection(&view).unwrap_or_else(deactivated),
            _ = in_touch.wait_for(|&in_touch| !in_touch) => out_of_touch(),
        }
    }

    /// The same for a call that waits for messages, which a node that is stopping does not see through.
    pub async fn interrupted(&self, env: &str) -> Status {
        tokio::select! {
            status = self.revoked(env) => status,
            () = self.api.node.leaving() => Status::unavailable("this node is stopping; call another"),
        }
    }

    /// For data, which unlike a listing needs this node to be in touch.
    pub async fn ask(&self, name: &str, group: GroupId, question: Question) -> Result<Answer, Status> {
        self.need_touch()?;
        let answer = from_leader(name, self.api.node.ask(group, question)).await?;
        answer.ok_or_else(|| Status::not_found("the queue has been deleted"))
    }

    /// An empty change goes first. So checks are against the latest catalog, and a call that times out for want
    /// of a leader leaves nothing behind to take effect later.
    pub async fn latest_catalog(&self) -> Result<Arc<Catalog>, Status> {
        let latest = from_leader("the catalog", async {
            let revision = self.api.node.change(None, Vec::new()).await.map_err(refused)?;
            Ok(self.api.node.view_when(|view| view.catalog.revision >= revision).await.catalog)
        });
        latest.await?
    }

    /// For a change that makes its own checks as it commits. The leader's word will do, which costs no fsync.
    pub async fn recent_catalog(&self) -> Result<Arc<Catalog>, Status> {
        let revision = self.ask("the catalog", CATALOG, Question::Status(true)).await?.revision;
        Ok(from_leader("the catalog", self.api.node.view_when(|view| view.catalog.revision >= revision))
            .await?
            .catalog)
    }

    pub fn audit(&self, env: &str, action: &str, target: &str, detail: String) -> AuditEntry {
        let (token, env, action, target) = (self.token.id.clone(), env.into(), action.into(), target.into());
        AuditEntry { token, env, action, target, detail, ..AuditEntry::default() }
    }

    /// Returns once all live nodes know of the change.
    pub async fn commit(&self, change: Option<Change>, audit: Vec<AuditEntry>) -> Result<(), Status> {
        let revision = committed("the catalog", self.api.node.change(change, audit)).await?;
        self.await_agreement(revision).await;
        Ok(())
    }

    /// One change, with its entry in the audit log.
    pub async fn change(
        &self,
        change: Change,
        env: &str,
        action: &str,
        target: &str,
        detail: String,
    ) -> Result<(), Status> {
        self.latest_catalog().await?;
        self.commit(Some(change), vec![self.audit(env, action, target, detail)]).await
    }

    /// The change has committed, so a node that lags is no reason to fail.
    pub async fn await_agreement(&self, revision: u64) {
        drop(
            tokio::time::timeout(LEADER_WAIT, self.api.node.view_when(|view| view.agreed >= revision)).await,
        );
    }
}
