//! The `Items` service.

use std::time::Duration;

use quayside_client::stubs::items_server::Items;
use quayside_core::catalog::tenants::Act;
use quayside_core::catalog::{self, Catalog, items};
use quayside_core::instance::status::Status as ItemStatus;
use quayside_protocol::internal::{Action, Steer, Target, catalog_command::Change};
use quayside_protocol::v1::*;
use tonic::{Request, Response, Status};

use super::access::{Call, open};
use super::item_infos::{self, Found};
use super::{Api, LEADER_WAIT, Reply, named, refused};

const STOP_POLL: Duration = Duration::from_millis(50);

fn tag_info(catalog: &Catalog, env: &str, name: &str) -> Tag {
    let all =
        catalog.queues_of(env).flat_map(|queue| items::OF_A_STREAM.map(|role| items::item(queue, role)));
    let items = all.flatten().filter(|item| item.tags.iter().any(|tag| tag == name)).count() as u64;
    Tag { name: name.into(), active: catalog.tag(env, name) == Some(true), items }
}

fn target(Found { queue, role, state }: &Found) -> Target {
    let given_up =
        (0..).zip(&state.instances).filter(|(_, it)| it.gave_up).map(|(number, _)| number).collect();
    Target { group: queue.group, role: (*role).into(), given_up }
}

impl Call {
    /// Returns for each whether it changed.
    async fn steer(&self, found: &[Found], steer: Steer, verb: &str) -> Result<Vec<bool>, Status> {
        let steer = Steer { targets: found.iter().map(target).collect(), ..steer };
        let changed = Catalog::clone(&self.catalog()).steer(&steer).map_err(refused)?;
        let audit = found.iter().zip(&changed).filter(|(_, changed)| **changed).map(
            |(Found { queue, role, .. }, _)| {
                let action = format!("{} {verb}", items::noun(*role));
                self.audit(&queue.env, &action, catalog::name(queue), steer.tags.join(", "))
            },
        );
        let audit: Vec<_> = audit.collect();
        if !audit.is_empty() {
            self.commit(Some(Change::Steer(steer)), audit).await?;
        }
        Ok(changed)
    }

    /// An instance that takes longer than the wait still finishes what it holds.
    async fn stop_and_wait(&self, env: &str, found: &[Found], kind: &str) -> Result<(), Status> {
        self.steer(found, Steer { action: Action::Stop.into(), ..Steer::default() }, "stop").await?;
        let names = found.iter().map(|it| catalog::name(&it.queue).to_owned()).collect();
        let stopping = ItemFilter {
            kind: kind.into(),
            names,
            status: ItemStatus::Stopping.word().into(),
            ..Default::default()
        };
        let stopped = async {
            while !found.is_empty() && !item_infos::find(&self.api.node, env, &stopping).await?.is_empty() {
                tokio::time::sleep(STOP_POLL).await;
            }
            Ok(())
        };
        tokio::time::timeout(LEADER_WAIT, stopped).await.unwrap_or(Ok(()))
    }
}

#[tonic::async_trait]
impl Items for Api {
    async fn list_items(&self, request: Request<ListItemsRequest>) -> Reply<ListItemsResponse> {
        let (call, ListItemsRequest { env, filter }) = open(request, Act::Read)?;
        let (env, filter) = (call.env(&env)?, filter.unwrap_or_default());
        let (found, survey) =
            tokio::join!(item_infos::find(&self.node, &env, &filter), item_infos::survey(&self.node));
        let catalog = call.catalog();
        let items = found?.into_iter().map(|found| item_infos::describe(found, &survey, &catalog)).collect();
        Ok(Response::new(ListItemsResponse { items }))
    }

    async fn change_items(&self, request: Request<ChangeItemsRequest>) -> Reply<ChangeItemsResponse> {
        let (call, ChangeItemsRequest { env, filter, all, action: verb, tags, accept_repeats }) =
            open(request, Act::Administer)?;
        let (env, filter) = (call.env(&env)?, filter.unwrap_or_default());
        let action = Action::from_str_name(&format!("ACTION_{}", verb.to_uppercase()));
        let action = action.ok_or_else(|| {
            Status::invalid_argument("the action must be one of: start, stop, tag, untag, delete")
        })?;
        if !all && filter == (ItemFilter { kind: filter.kind.clone(), ..ItemFilter::default() }) {
            return Err(Status::invalid_argument("give names or a filter, or else all"));
        }
        if matches!(action, Action::Tag | Action::Untag) == tags.is_empty() {
            return Err(Status::invalid_argument("tag and untag need tags, and the other actions take none"));
        }
        let catalog = call.latest_catalog().await?;
        for tag in tags.iter().filter(|tag| action == Action::Tag || catalog.tag(&env, tag).is_none()) {
            catalog.need_active_tag(&env, tag).map_err(refused)?;
        }
        let found = item_infos::find(&self.node, &env, &filter).await?;
        if action == Action::Delete {
            call.stop_and_wait(&env, &found, &filter.kind).await?;
        }
        let steer = Steer { action: action.into(), tags, accept_repeats, ..Steer::default() };
        let changed = call.steer(&found, steer, &verb.to_lowercase()).await?;
        let items = found.iter().zip(changed).map(|(Found { queue, role, .. }, changed)| ItemChange {
            kind: items::noun(*role).into(),
            name: catalog::name(queue).into(),
            changed,
        });
        Ok(Response::new(ChangeItemsResponse { items: items.collect() }))
    }

    async fn get_item_log(&self, request: Request<GetItemLogRequest>) -> Reply<GetItemLogResponse> {
        let (call, request) = open(request, Act::Read)?;
        Ok(Response::new(GetItemLogResponse { lines: call.item_log(request).await? }))
    }

    async fn get_statistics(&self, request: Request<GetStatisticsRequest>) -> Reply<GetStatisticsResponse> {
        let (call, request) = open(request, Act::Read)?;
        call.statistics(request).await.map(Response::new)
    }

    async fn list_tags(&self, request: Request<ListTagsRequest>) -> Reply<ListTagsResponse> {
        let (call, ListTagsRequest { env, inactive_too }) = open(request, Act::Read)?;
        let (env, catalog) = (call.env(&env)?, call.catalog());
        let shown = catalog.tags(&env).filter(|&(_, active)| active || inactive_too);
        Ok(Response::new(ListTagsResponse {
            tags: shown.map(|(name, _)| tag_info(&catalog, &env, name)).collect(),
        }))
    }

    async fn create_tag(&self, request: Request<CreateTagRequest>) -> Reply<Tag> {
        let (call, CreateTagRequest { env, name }) = open(request, Act::Administer)?;
        let env = call.env(&env)?;
        named("tag", &name)?;
        let change = Change::CreateTag(CreateTagRequest { env: env.clone(), name: name.clone() });
        call.change(change, &env, "tag create", &name, String::new()).await?;
        Ok(Response::new(Tag { name, active: true, items: 0 }))
    }

    async fn update_tag(&self, request: Request<UpdateTagRequest>) -> Reply<Tag> {
        let (call, request) = open(request, Act::Administer)?;
        let (env, name) = (call.env(&request.env)?, request.name.clone());
        let new_name = request.new_name.clone().unwrap_or_else(|| name.clone());
        named("tag", &new_name)?;
        let renamed = request.new_name.iter().map(|new_name| format!("renamed to {new_name}"));
        let switched = request.active.map(|active| if active { "active" } else { "inactive" }.to_owned());
        let detail = renamed.chain(switched).collect::<Vec<_>>().join("; ");
        call.change(
            Change::UpdateTag(UpdateTagRequest { env: env.clone(), ..request }),
            &env,
            "tag update",
            &name,
            detail,
        )
        .await?;
        Ok(Response::new(tag_info(&call.catalog(), &env, &new_name)))
    }
}
