//! The catalog, as a replicated service.

use std::sync::Arc;

use quayside_protocol::internal::{CatalogCommand, Reason, Refusal, catalog_command::Change, command};

use super::Catalog;
use crate::group::{Applying, Host, Service};
use crate::{Address, Context, Event, StoreId, refusal};

pub struct CatalogService {
    catalog: Catalog,
    /// What the supervisor was last told: the revision, and whether this replica led.
    shown: Option<(u64, bool)>,
}

impl Service for CatalogService {
    type State = Catalog;

    fn new(catalog: Catalog) -> CatalogService {
        CatalogService { catalog, shown: None }
    }

    fn state(&self) -> &Catalog {
        &self.catalog
    }

    fn apply(
        &mut self,
        _from: StoreId,
        command: command::Kind,
        _entry: &mut Applying,
    ) -> Result<(), Refusal> {
        let command::Kind::Catalog(CatalogCommand { change: Some(change) }) = command else {
            return Err(refusal(Reason::Invalid, "that is no command for the catalog"));
        };
        match change {
            Change::Declare(declare) => {
                self.catalog.declare(&declare).map_err(|message| refusal(Reason::Invalid, message))?;
            }
            Change::Plan(plan) => self.catalog.follow(plan)?,
            Change::Settled(settled) => self.catalog.settle(settled),
        }
        Ok(())
    }

    fn revision(&self) -> u64 {
        self.catalog.revision
    }

    fn flush(&mut self, host: Host, _stuck: &mut Vec<StoreId>, cx: &mut Context) -> Option<u64> {
        let (revision, leading) = (self.catalog.revision, host.replica.is_serving());
        if self.shown.replace((revision, leading)) != Some((revision, leading)) {
            cx.tell(Address::Supervisor, Event::Catalog { catalog: Arc::new(self.catalog.clone()), leading });
        }
        None
    }
}
