//! Writes that must not happen twice, on a store that may fail to say whether they happened.

use std::time::Duration;

use tokio::time::Instant;

use super::{Store, Write, backend::Unconfirmed, reported};
use crate::model::Result;

/// For how long a write that went unconfirmed is sent again.
const SETTLE_TIME: Duration = Duration::from_secs(5);

/// How long after the first try the last can be expected to reach the store.
const LATEST_ARRIVAL: Duration = Duration::from_mins(1);

/// What became of a write that its caller must not repeat.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Written,
    /// Its condition did not hold.
    Refused,
    /// It went unconfirmed, and now its condition does not hold: through it, or through another.
    Overtaken,
    /// It went unconfirmed, and no later try has settled it.
    Unknown,
}

impl Store {
    /// Like [`Self::write`], but an error shows that nothing was written, so that the caller may be
    /// told to try again. The write may be sent twice, so it must make its own condition false;
    /// `lasts` is the least time for which that stays so.
    pub(crate) async fn write_once(&self, write: Write, lasts: Duration) -> Result<Fate> {
        let backend = &self.0.backend;
        match backend.write(write.clone()).await {
            Err(cause) if cause.is::<Unconfirmed>() => {
                log!(warn, "the store did not confirm a write: {cause}");
            }
            sure => return Ok(if reported(sure)? { Fate::Written } else { Fate::Refused }),
        }
        let deadline = Instant::now() + SETTLE_TIME;
        while lasts >= LATEST_ARRIVAL && Instant::now() < deadline {
            match backend.write(write.clone()).await {
                Ok(held) => return Ok(if held { Fate::Written } else { Fate::Overtaken }),
                Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
        Ok(Fate::Unknown)
    }
}
