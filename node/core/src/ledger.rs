//! The steps that land a batch in a table exactly once.
//!
//! A sink keeps a ledger beside its rows: one key per landed batch, with the batch's outcome. A batch that
//! comes again finds its key and reports that outcome. Keys below the ledger's floor are deleted, so a batch
//! below the floor is turned away: it was acknowledged, and only a stale parser can still hold it.

use quayside_protocol::internal::Outcome;

/// One open database transaction, for one batch. Dropping it rolls it back.
pub trait Transaction {
    type Error;

    /// Reads the floor, and keeps it from rising until this transaction ends.
    fn lock_floor(&mut self) -> Result<u64, Self::Error>;

    /// Inserts the key, after waiting for any other transaction that holds it. If it is there already,
    /// returns the outcome stored with it.
    fn claim(&mut self, key: u64) -> Result<Option<Outcome>, Self::Error>;

    /// Writes the batch's rows. Those that the database refuses become failed records.
    fn write_rows(&mut self) -> Result<Outcome, Self::Error>;

    /// Stores the outcome under the key, and commits durably.
    fn commit(self, key: u64, outcome: &Outcome) -> Result<(), Self::Error>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Landing {
    /// This attempt wrote the rows.
    Fresh(Outcome),
    /// An earlier attempt did.
    Repeat(Outcome),
    /// The batch was landed and acknowledged by another parser.
    BelowFloor,
}

pub fn land<T: Transaction>(mut transaction: T, key: u64) -> Result<Landing, T::Error> {
    if key < transaction.lock_floor()? {
        return Ok(Landing::BelowFloor);
    }
    if let Some(stored) = transaction.claim(key)? {
        return Ok(Landing::Repeat(stored));
    }
    let outcome = transaction.write_rows()?;
    transaction.commit(key, &outcome)?;
    Ok(Landing::Fresh(outcome))
}
