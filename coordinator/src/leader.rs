//! The commit loop, with no I/O of its own: commit, then act. The coordinator and the simulator
//! both run this.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use laneway_model::time::Now;
use laneway_proto::{FleetSpec, Record};

use crate::store::fencing::Fencing;
use crate::store::{StoreError, TXN_WRITES, Term, Txn};
use laneway_core::keys::Key;
use laneway_core::{Action, Config, Effects, Input, Mode, State, Step, Write};

/// etcd takes about 1.5 MB in a transaction.
const TXN_BYTES: usize = 1 << 20;

/// What one term remembers from one load of the store to the next.
#[derive(Default)]
pub struct Tenure {
    /// True if a transaction of this term got no answer and may yet land.
    in_doubt: bool,
    /// Why the store is full. While this is set, the next load is read-only.
    full: Option<String>,
}

pub struct Opened {
    fencing: Fencing,
    pub records: Vec<Record>,
    /// Why nothing can be written.
    pub full: Option<String>,
}

impl Tenure {
    /// Shuts out every earlier transaction, then reads the store.
    pub async fn open(&mut self, term: &dyn Term) -> Result<Opened, StoreError> {
        term.confirm().await?;
        let mut fencing = Fencing::read(term).await?;
        if self.full.is_none() || self.in_doubt {
            match fencing.advance(term).await {
                Ok(()) => *self = Self::default(),
                // With nothing in doubt, what is read now stays true, so leases can be renewed from
                // it.
                Err(StoreError::Full(cause)) if !self.in_doubt => self.full = Some(cause),
                Err(error) => return Err(error),
            }
        }
        let records = term.load().await?;
        // If a successor had begun by now, its half-written batches would be taken for leftovers
        // and discarded.
        term.confirm().await?;
        if records
            .iter()
            .any(|record| Key::parse(&record.key) == Some(Key::Restoring))
        {
            return Err(StoreError::Fatal(
                "a restore into this store was cut short; run `laneway restore` again".into(),
            ));
        }
        Ok(Opened {
            fencing,
            records,
            full: self.full.take(),
        })
    }

    /// Records that a job failed. The caller must drop its [`Leader`] and open the store again, and
    /// never guess what was written.
    pub fn failed(&mut self, job_wrote: bool, error: &StoreError) {
        match error {
            StoreError::Unknown(_) => self.in_doubt |= job_wrote,
            StoreError::Full(cause) => self.full = Some(cause.clone()),
            StoreError::Deposed | StoreError::Rejected | StoreError::Fatal(_) => {}
        }
    }
}

pub enum Job {
    Commit(Txn),
    /// Checks that this coordinator still leads. It is used when there is nothing to write, but
    /// there are actions that only a leader may take.
    Confirm,
}

impl Job {
    pub fn writes(&self) -> bool {
        matches!(self, Self::Commit(_))
    }

    pub async fn run(self, term: &dyn Term) -> Result<(), StoreError> {
        match self {
            Self::Commit(txn) => term.commit(txn).await,
            Self::Confirm => term.confirm().await,
        }
    }
}

pub struct Leader {
    state: State,
    effects: Effects,
    fencing: Fencing,
    /// The actions that wait for the job in flight. It is `None` if no job is in flight.
    held: Option<Vec<Action>>,
    released: Vec<Action>,
    /// The key prefixes of leftover records, to be removed with [`Term::discard`].
    pub litter: Vec<String>,
}

impl Leader {
    /// `now` must be read after the store was opened: every lease's clock starts from it.
    pub fn new(opened: Opened, config: Config, now: Now) -> Result<Self, StoreError> {
        let loaded = laneway_core::load(
            config,
            opened.fencing.count(),
            opened.full.is_none(),
            opened.records,
            now,
        );
        let laneway_core::Loaded {
            state,
            effects,
            litter,
        } = loaded.map_err(|damage| {
            StoreError::Fatal(format!(
                "{damage}. No record was changed; `laneway restore` a backup into an empty store"
            ))
        })?;
        Ok(Self {
            state,
            effects,
            fencing: opened.fencing,
            held: None,
            released: Vec::new(),
            litter,
        })
    }

    pub fn fleet(&self) -> Arc<FleetSpec> {
        self.state.fleet().spec().clone()
    }

    pub fn withheld(&self) -> Vec<String> {
        self.state.fleet().withheld_variables().to_vec()
    }

    /// True if the store had commits before the one that this leader made to load it.
    pub fn has_a_predecessor(&self) -> bool {
        self.fencing.count() > 1
    }

    pub fn mode(&self) -> Mode {
        self.state.config().mode
    }

    #[cfg(test)]
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Passes an input to the core. Inputs that come while a job is in flight share the next job.
    pub fn handle(&mut self, now: Now, input: Input) {
        laneway_core::handle(&mut self.state, now, input, &mut self.effects);
    }

    /// The next job, unless one is in flight or nothing is due.
    pub fn next_job(&mut self, now: Now) -> Option<Job> {
        if self.held.is_some() {
            return None;
        }
        laneway_core::schedule(&mut self.state, now, &mut self.effects);
        let Step {
            writes,
            mut actions,
        } = take_group(&mut self.effects.steps);
        actions.append(&mut self.effects.renewals);
        if writes.is_empty() && actions.is_empty() {
            return None;
        }
        self.held = Some(actions);
        Some(if writes.is_empty() {
            Job::Confirm
        } else {
            Job::Commit(self.fencing.fence(writes))
        })
    }

    pub fn has_a_backlog(&self) -> bool {
        !self.effects.steps.is_empty()
    }

    pub fn job_succeeded(&mut self) {
        self.released
            .extend(self.held.take().expect("a job was in flight"));
    }

    /// Takes the actions that may now be carried out, in order.
    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.released)
    }
}

/// Joins as many transitions as fit one transaction, with no key twice.
pub fn take_group(steps: &mut VecDeque<Step>) -> Step {
    let size = |write: &Write| match write {
        Write::Put(key, value) => key.len() + value.len(),
        Write::Delete(key) | Write::DeletePrefix(key) => key.len(),
    };
    let (mut writes, mut actions, mut bytes) = (BTreeMap::new(), Vec::new(), 0);
    while let Some(step) = steps.front() {
        bytes += step.writes.iter().map(size).sum::<usize>();
        // etcd refuses a put inside a range that the same transaction deletes, so such a step goes
        // alone.
        let sweeps = step
            .writes
            .iter()
            .any(|write| matches!(write, Write::DeletePrefix(_)));
        if !writes.is_empty()
            && (sweeps || bytes > TXN_BYTES || writes.len() + step.writes.len() >= TXN_WRITES)
        {
            break;
        }
        let step = steps.pop_front().expect("it was just seen");
        actions.extend(step.actions);
        for write in step.writes {
            let (Write::Put(key, _) | Write::Delete(key) | Write::DeletePrefix(key)) = &write;
            writes.insert(key.clone(), write);
        }
        if sweeps {
            break;
        }
    }
    Step {
        writes: writes.into_values().collect(),
        actions,
    }
}
