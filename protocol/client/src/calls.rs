//! One method for each simple call. The `.proto` files describe them.

use crate::{Client, Error, v1};

macro_rules! calls {
    ($($service:ident.$call:ident($request:ident) -> $response:ident $(in $env:ident)?;)+) => {
        impl Client {$(
            /// Where the request has an `env`, this client's takes its place.
            pub async fn $call(&self, request: v1::$request) -> Result<v1::$response, Error> {
                $(let mut request = request; request.$env.clone_from(&self.env);)?
                Ok(self.$service.clone().$call(request).await?.into_inner())
            }
        )+}
    };
}

calls! {
    admin.apply(ApplyRequest) -> ApplyResponse in env;
    admin.create_queue(CreateQueueRequest) -> QueueInfo in env;
    admin.get_queue(QueueRequest) -> QueueInfo in env;
    admin.update_queue(UpdateQueueRequest) -> QueueInfo in env;
    admin.duplicate_queue(DuplicateQueueRequest) -> QueueInfo in env;
    admin.purge_queue(DiscardRequest) -> DiscardResponse in env;
    admin.delete_queue(DiscardRequest) -> DiscardResponse in env;
    admin.list_queues(ListQueuesRequest) -> ListQueuesResponse in env;
    admin.list_exchanges(ListExchangesRequest) -> ListExchangesResponse in env;
    admin.get_exchange(ExchangeRequest) -> ExchangeInfo in env;
    admin.create_exchange(CreateExchangeRequest) -> ExchangeInfo in env;
    admin.delete_exchange(DeleteExchangeRequest) -> DeleteExchangeResponse in env;
    admin.bind(BindingRequest) -> Binding in env;
    admin.unbind(BindingRequest) -> Binding in env;
    admin.list_streams(ListStreamsRequest) -> ListStreamsResponse in env;
    admin.list_nodes(ListNodesRequest) -> ListNodesResponse;
    admin.list_failed(ListFailedRequest) -> ListFailedResponse in env;
    admin.replay_failed(ResolveFailedRequest) -> ResolveFailedResponse in env;
    admin.discard_failed(ResolveFailedRequest) -> ResolveFailedResponse in env;
    admin.list_runs(ListRunsRequest) -> ListRunsResponse in env;
    queues.get(GetRequest) -> GetResponse in env;
    queues.settle(SettleRequest) -> SettleResponse in env;
    queues.browse(BrowseRequest) -> BrowseResponse in env;
    tenancy.create_environment(EnvironmentRequest) -> Environment;
    tenancy.delete_environment(EnvironmentRequest) -> DeleteEnvironmentResponse;
    tenancy.list_environments(ListEnvironmentsRequest) -> ListEnvironmentsResponse;
    tenancy.set_messaging(SetMessagingRequest) -> SetMessagingResponse in env;
    tenancy.set_tier(SetTierRequest) -> SetTierResponse in env;
    tenancy.get_usage(GetUsageRequest) -> GetUsageResponse in env;
    tenancy.create_token(CreateTokenRequest) -> CreateTokenResponse in env;
    tenancy.list_tokens(ListTokensRequest) -> ListTokensResponse in env;
    tenancy.set_token_active(SetTokenActiveRequest) -> Token;
    tenancy.list_audit(ListAuditRequest) -> ListAuditResponse in env;
}
