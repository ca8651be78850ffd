use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use crate::Error;
use crate::v1::consume_request::Request;
use crate::v1::{ConsumeRequest, ConsumeResponse, Delivery, Settle, Subscribe, Verdict};

/// Dropping it returns all that it holds to the queue, so await [`Consumer::settled`] first.
pub struct Consumer {
    requests: UnboundedSender<ConsumeRequest>,
    responses: Streaming<ConsumeResponse>,
    received: Vec<Delivery>,
    settles_sent: u64,
    settles_committed: u64,
    /// How many of them came too late, and how many of those the caller was told of.
    lapsed: (u64, u64),
}

pub(crate) fn requests(
    subscribe: Subscribe,
) -> (UnboundedSender<ConsumeRequest>, UnboundedReceiverStream<ConsumeRequest>) {
    let (sender, receiver) = unbounded_channel();
    sender
        .send(ConsumeRequest { request: Some(Request::Subscribe(subscribe)) })
        .expect("the receiver is here");
    (sender, receiver.into())
}

impl Consumer {
    pub(crate) fn new(
        requests: UnboundedSender<ConsumeRequest>,
        responses: Streaming<ConsumeResponse>,
    ) -> Consumer {
        Consumer {
            requests,
            responses,
            received: Vec::new(),
            settles_sent: 0,
            settles_committed: 0,
            lapsed: (0, 0),
        }
    }

    /// Waits for at least one message. Nothing is lost if the wait is cancelled.
    pub async fn receive(&mut self) -> Result<Vec<Delivery>, Error> {
        while self.received.is_empty() {
            self.read().await?;
        }
        Ok(std::mem::take(&mut self.received))
    }

    /// Does not wait. `numbers` are those of deliveries, and `reason` goes with a rejection.
    pub fn settle(&mut self, verdict: Verdict, numbers: Vec<u64>, reason: &str) {
        let settle = Settle { verdict: verdict.into(), numbers, reason: reason.to_owned(), delay_ms: None };
        self.settles_sent += 1;
        // If the call has ended, the next read says why.
        let _ = self.requests.send(ConsumeRequest { request: Some(Request::Settle(settle)) });
    }

    /// Waits until each earlier `settle` has committed. After [`Error::Lapsed`] the consumer still works.
    pub async fn settled(&mut self) -> Result<(), Error> {
        while self.settles_committed < self.settles_sent {
            self.read().await?;
        }
        let told = std::mem::replace(&mut self.lapsed.1, self.lapsed.0);
        if self.lapsed.0 > told { Err(Error::Lapsed) } else { Ok(()) }
    }

    /// Ends the call once each `settle` has committed. Unlike a drop, it gives back what the consumer still holds
    /// without counting that against the delivery limit.
    pub async fn finish(mut self) -> Result<(), Error> {
        let settled = self.settled().await;
        drop(self.requests.send(ConsumeRequest { request: Some(Request::Finish(true)) }));
        while self.responses.message().await?.is_some() {}
        settled
    }

    async fn read(&mut self) -> Result<(), Error> {
        let response = self.responses.message().await?;
        let response = response.ok_or_else(|| Error::Connection("the node ended the call".into()))?;
        self.settles_committed = response.settled;
        self.lapsed.0 = response.lapsed;
        self.received.extend(response.deliveries);
        Ok(())
    }
}
