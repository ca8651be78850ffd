//! What connectors, parsers and webhooks have in common.
//!
//! | File | Job |
//! |---|---|
//! | `plans` | what the catalog wants on this node |
//! | `crew` | starts and stops those, and measures them for placement |
//! | `shift` | one instance's retries, reports and time |
//! | `status` | from assignments and reports to the status that users see |

mod crew;
mod plans;
mod shift;
pub mod status;

pub(crate) use self::crew::Crew;
pub use self::crew::PANICKED;
pub use self::plans::Duty;
pub use self::shift::Reading;
pub(crate) use self::shift::Shift;
