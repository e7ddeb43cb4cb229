//! The two compares on which safety rests, and the format check.
//!
//! Every transaction requires that its writer still leads, and that the commit counter is where
//! that writer left it. A leader advances the counter before it loads, so no transaction that timed
//! out can land afterwards.

use bytes::Bytes;

use super::{Compare, StoreError, Term, Txn};
use laneway_core::Write;
use laneway_core::keys::Key;

/// The version that this build writes. A build opens every earlier one. There is no format 2: a
/// store of format 1 has that number while its journal is open.
pub const FORMAT: u64 = 5;

pub struct Fencing {
    counter: Option<u64>,
}

fn decimal(number: u64) -> Bytes {
    number.to_string().into()
}

fn number(key: Key<'_>, value: &[u8]) -> Result<u64, StoreError> {
    let parsed = std::str::from_utf8(value)
        .ok()
        .and_then(|text| text.trim().parse().ok());
    parsed.ok_or_else(|| {
        StoreError::Fatal(format!(
            "the store's `{key}` key is damaged, or the store is not Laneway's"
        ))
    })
}

/// `what` names the thing whose format key this is.
pub fn check_format(what: &str, value: &[u8]) -> Result<(), StoreError> {
    match number(Key::Format, value)? {
        ..=FORMAT => Ok(()),
        found => Err(StoreError::Fatal(format!(
            "{what} has format {found}, and this Laneway reads formats up to {FORMAT}; use a newer Laneway. Nothing was changed"
        ))),
    }
}

impl Fencing {
    /// Checks the format and reads the counter. It writes nothing.
    pub async fn read(term: &dyn Term) -> Result<Self, StoreError> {
        let format = term.read(&Key::Format.to_string()).await?;
        format
            .as_ref()
            .map(|format| check_format("the store", format))
            .transpose()?;
        let counter = term.read(&Key::Commits.to_string()).await?;
        Ok(Self {
            counter: counter
                .map(|value| number(Key::Commits, &value))
                .transpose()?,
        })
    }

    /// Advances the counter, after which no transaction that was sent earlier can land.
    pub async fn advance(&mut self, term: &dyn Term) -> Result<(), StoreError> {
        term.commit(self.fence(vec![Write::Put(Key::Format.to_string(), decimal(FORMAT))]))
            .await
    }

    /// Makes the next transaction. If that transaction does not land, this `Fencing` must not be
    /// used again.
    pub fn fence(&mut self, mut writes: Vec<Write>) -> Txn {
        let counter = Key::Commits.to_string();
        let compares = vec![
            Compare::StillLeader,
            Compare::Value(counter.clone(), self.counter.map(decimal)),
        ];
        self.counter = Some(self.count() + 1);
        writes.push(Write::Put(counter, decimal(self.count())));
        Txn { compares, writes }
    }

    pub fn count(&self) -> u64 {
        self.counter.unwrap_or(0)
    }
}
