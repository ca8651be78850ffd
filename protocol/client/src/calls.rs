//! One method for each simple call. The `.proto` files describe them.

use crate::stubs::admin_client::AdminClient;
use crate::stubs::cluster_client::ClusterClient;
use crate::stubs::items_client::ItemsClient;
use crate::stubs::queues_client::QueuesClient;
use crate::stubs::tenancy_client::TenancyClient;
use crate::{Client, Error, RESPONSE_BYTES_MAX, v1};

macro_rules! calls {
    ($($service:ident.$call:ident($request:ident) -> $response:ident $(in $env:ident)?;)+) => {
        impl Client {$(
            /// Where the request has an `env`, this client's takes its place.
            pub async fn $call(&self, request: v1::$request) -> Result<v1::$response, Error> {
                $(let mut request = request; request.$env.clone_from(&self.env);)?
                self.nodes.call(request, |line, request| async move {
                    $service::new(line).max_decoding_message_size(RESPONSE_BYTES_MAX).$call(request).await
                }).await
            }
        )+}
    };
}

calls! {
    AdminClient.apply(ApplyRequest) -> ApplyResponse in env;
    AdminClient.create_queue(CreateQueueRequest) -> QueueInfo in env;
    AdminClient.get_queue(QueueRequest) -> QueueInfo in env;
    AdminClient.update_queue(UpdateQueueRequest) -> QueueInfo in env;
    AdminClient.duplicate_queue(DuplicateQueueRequest) -> QueueInfo in env;
    AdminClient.purge_queue(DiscardRequest) -> DiscardResponse in env;
    AdminClient.delete_queue(DiscardRequest) -> DiscardResponse in env;
    AdminClient.list_queues(ListQueuesRequest) -> ListQueuesResponse in env;
    AdminClient.list_exchanges(ListExchangesRequest) -> ListExchangesResponse in env;
    AdminClient.get_exchange(ExchangeRequest) -> ExchangeInfo in env;
    AdminClient.create_exchange(CreateExchangeRequest) -> ExchangeInfo in env;
    AdminClient.delete_exchange(DeleteExchangeRequest) -> DeleteExchangeResponse in env;
    AdminClient.bind(BindingRequest) -> Binding in env;
    AdminClient.unbind(BindingRequest) -> Binding in env;
    AdminClient.list_streams(ListStreamsRequest) -> ListStreamsResponse in env;
    AdminClient.list_nodes(ListNodesRequest) -> ListNodesResponse;
    AdminClient.list_failed(ListFailedRequest) -> ListFailedResponse in env;
    AdminClient.replay_failed(ResolveFailedRequest) -> ResolveFailedResponse in env;
    AdminClient.discard_failed(ResolveFailedRequest) -> ResolveFailedResponse in env;
    AdminClient.list_runs(ListRunsRequest) -> ListRunsResponse in env;
    AdminClient.get_rules(GetRulesRequest) -> RuleFile in env;
    AdminClient.set_rules(SetRulesRequest) -> RuleFile in env;
    ClusterClient.get_settings(GetSettingsRequest) -> ClusterSettings;
    ClusterClient.update_settings(ClusterSettings) -> ClusterSettings;
    ClusterClient.plan_moves(PlanMovesRequest) -> MovesResponse;
    ClusterClient.list_moves(ListMovesRequest) -> MovesResponse;
    ClusterClient.create_join_token(CreateJoinTokenRequest) -> CreateJoinTokenResponse;
    ClusterClient.join(JoinRequest) -> JoinResponse;
    ClusterClient.drain_node(NodeRequest) -> DrainNodeResponse;
    ClusterClient.resume_node(NodeRequest) -> ResumeNodeResponse;
    ClusterClient.remove_node(RemoveNodeRequest) -> RemoveNodeResponse;
    ClusterClient.recover_queues(RecoverQueuesRequest) -> RecoverQueuesResponse;
    ItemsClient.list_items(ListItemsRequest) -> ListItemsResponse in env;
    ItemsClient.change_items(ChangeItemsRequest) -> ChangeItemsResponse in env;
    ItemsClient.get_item_log(GetItemLogRequest) -> GetItemLogResponse in env;
    ItemsClient.get_statistics(GetStatisticsRequest) -> GetStatisticsResponse in env;
    ItemsClient.list_tags(ListTagsRequest) -> ListTagsResponse in env;
    ItemsClient.create_tag(CreateTagRequest) -> Tag in env;
    ItemsClient.update_tag(UpdateTagRequest) -> Tag in env;
    QueuesClient.get(GetRequest) -> GetResponse in env;
    QueuesClient.settle(SettleRequest) -> SettleResponse in env;
    QueuesClient.browse(BrowseRequest) -> BrowseResponse in env;
    TenancyClient.create_environment(EnvironmentRequest) -> Environment;
    TenancyClient.delete_environment(EnvironmentRequest) -> DeleteEnvironmentResponse;
    TenancyClient.list_environments(ListEnvironmentsRequest) -> ListEnvironmentsResponse;
    TenancyClient.set_messaging(SetMessagingRequest) -> SetMessagingResponse in env;
    TenancyClient.set_tier(SetTierRequest) -> SetTierResponse in env;
    TenancyClient.get_usage(GetUsageRequest) -> GetUsageResponse in env;
    TenancyClient.create_token(CreateTokenRequest) -> CreateTokenResponse in env;
    TenancyClient.list_tokens(ListTokensRequest) -> ListTokensResponse in env;
    TenancyClient.set_token_active(SetTokenActiveRequest) -> Token;
    TenancyClient.list_audit(ListAuditRequest) -> ListAuditResponse in env;
}
