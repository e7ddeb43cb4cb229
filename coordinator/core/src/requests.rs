//! The requests that the core answers, each with the type of its answer.
//!
//! Most are the API's own messages. To add a request, add a line to the table below.

use laneway_model::ids::{BatchId, Fence, LaneIndex};
use laneway_model::time::Now;
use laneway_proto as wire;

use crate::action::{Asker, Refusal, Responder};
use crate::effects::Effects;
use crate::state::State;
use crate::transitions::{
    apply, change, check_start, clear_cache, delete, drain, follow, hold, pause, source, submit,
};
use crate::views::{census, demand, inbox, lists, queues, runs, sketch, survey, worker_view};

pub use crate::transitions::apply::Apply;
pub use crate::transitions::submit::Submit;
pub use crate::views::lists::LanesPage;

pub trait Request: Clone + Send + 'static {
    type Answer: Send + 'static;

    /// Leaves the reply in `out`, or keeps the responder for later.
    fn handle(
        self,
        state: &mut State,
        now: Now,
        asker: &Asker,
        responder: Responder<Self::Answer>,
        out: &mut Effects,
    );
}

type Handler = dyn FnOnce(&mut State, Now, &mut Effects) + Send;

/// A request of any type, on its way to the core.
pub struct PendingRequest(Box<Handler>);

impl PendingRequest {
    pub fn new<R: Request>(
        asker: Asker,
        request: R,
        deliver: impl FnOnce(Result<R::Answer, Refusal>) + Send + 'static,
    ) -> Self {
        Self(Box::new(move |state, now, out| {
            request.handle(state, now, &asker, Responder::new(deliver), out)
        }))
    }

    pub(crate) fn run(self, state: &mut State, now: Now, out: &mut Effects) {
        self.0(state, now, out);
    }
}

#[derive(Clone)]
pub struct ListWorkers;

/// Asks for the workers that could take a submitted batch's lanes.
#[derive(Clone)]
pub struct ListUsableWorkers;

#[derive(Clone)]
pub struct ListLeases {
    pub from: Fence,
}

#[derive(Clone)]
pub struct ListSandboxes {
    pub from: Fence,
}

#[derive(Clone)]
pub struct Survey;

#[derive(Clone)]
pub struct TakeCensus;

/// Asks from which batch on an owner's recent runs of this name are to be read.
#[derive(Clone)]
pub struct FindRecentRuns {
    pub owner: String,
    pub name: String,
}

#[derive(Clone)]
pub struct GetSketch {
    pub batch: String,
    pub first: LaneIndex,
}

/// Implements [`Request`] for requests that are answered at once.
macro_rules! answer_at_once {
    (|$request:ident, $state:ident, $now:ident, $asker:ident, $out:ident| $($kind:ty => $answer:ty: $body:expr;)*) => {$(
        impl Request for $kind {
            type Answer = $answer;

            #[allow(unused_variables, reason = "few requests need every argument")]
            fn handle(self, $state: &mut State, $now: Now, $asker: &Asker, responder: Responder<$answer>, $out: &mut Effects) {
                let $request = self;
                let answer = $body;
                $out.act(responder.reply(answer));
            }
        }
    )*};
}

answer_at_once! { |request, state, now, asker, out|
    Submit => wire::Submitted: submit::submit(state, now, asker, request, out);
    Apply => wire::Applied: apply::apply(state, now, request, out);
    wire::ChangeRequest => wire::Changed: change::change(state, now, asker, &request, out);
    wire::PauseRequest => wire::Changed: pause::owner_or_fleet(state, now, asker, &request, out);
    wire::DrainRequest => wire::WorkerView: drain::drain(state, now, &request, out);
    wire::HoldRequest => wire::Holds: hold::change(state, now, &request, out);
    wire::HastenRequest => wire::Hastened: Ok(source::hasten(state, now, asker, &request));
    wire::DeleteRequest => Option<String>: delete::delete(state, now, asker, &request, out);
    wire::ClearCacheRequest => (): clear_cache::clear_cache(state, now, out);
    wire::StartCheckRequest => wire::StartCheck: Ok(check_start::check_start(state, &request));

    wire::ListRequest => wire::Batches: Ok(lists::batches(state, now, asker, &request));
    wire::LanesRequest => LanesPage: lists::lanes(state, now, asker, &request);
    wire::InboxRequest => inbox::InboxPage: inbox::list(state, now, asker, &request);
    wire::QueuesRequest => wire::Queues: queues::list(state, now, asker, &request);
    wire::DemandRequest => wire::Demand: Ok(demand::measure(state, now, &request));
    ListWorkers => wire::Workers: Ok(worker_view::all(state));
    ListUsableWorkers => Vec<wire::WorkerView>: Ok(worker_view::usable(state));
    ListLeases => wire::Leases: Ok(lists::leases(state, now, asker, request.from));
    ListSandboxes => wire::Sandboxes: Ok(lists::sandboxes(state, now, asker, request.from));
    Survey => wire::FleetView: Ok(survey::survey(state, now, asker));
    TakeCensus => census::Census: Ok(census::take(state, now));
    runs::RunsRequest => runs::RunsPage: Ok(runs::page(state, asker, request));
    FindRecentRuns => Option<BatchId>: Ok(runs::recent(state, &request.owner, &request.name));
    GetSketch => sketch::Sketch: sketch::page(state, now, asker, &request.batch, request.first);
}

impl Request for wire::FollowRequest {
    type Answer = wire::Progress;

    fn handle(
        self,
        state: &mut State,
        now: Now,
        asker: &Asker,
        responder: Responder<wire::Progress>,
        out: &mut Effects,
    ) {
        follow::follow(state, now, asker, &self, responder, out);
    }
}
