//! The table of a batch's lanes: all of them, those in a state, those that match a search, or those of one
//! node of the graph.

use laneway_model::plain::plain;
use laneway_model::states::{Counts, LANE_STATES, Word};
use laneway_model::text::{clip, count};
use laneway_model::units::show_duration;
use laneway_model::words;
use laneway_proto::{BatchView, DrawRequest, LaneView, LanesRequest};
use maud::{Markup, html};
use serde::Deserialize;
use tonic::Status;

use super::parts::{badge, prose, route, spaced, table, to_lane};
use super::visit::Visitor;

const LANES: u32 = 50;

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Asked {
    pub batch: String,
    state: String,
    /// Part of an id.
    find: String,
    /// A lane whose node is to be listed.
    group: String,
    /// From 1.
    page: u32,
}

pub struct LaneList {
    pub batch: BatchView,
    asked: Asked,
    lanes: Vec<LaneView>,
    /// On all pages.
    total: u32,
}

impl LaneList {
    pub async fn fetch(visitor: &Visitor, mut asked: Asked) -> Result<Self, Status> {
        asked.page = asked.page.max(1);
        asked.find = asked.find.trim().into();
        let state = LANE_STATES
            .into_iter()
            .find(|state| state.word() == asked.state);
        let mut request = LanesRequest {
            batch: asked.batch.clone(),
            states: state.into_iter().map(Into::into).collect(),
            matching: asked.find.clone(),
            skip: (asked.page - 1).saturating_mul(LANES),
            limit: LANES,
            ..LanesRequest::default()
        };

        let mut group_size = None;
        if !asked.group.is_empty() {
            let draw = DrawRequest {
                batch: asked.batch.clone(),
                group_of: asked.group.clone(),
                skip: std::mem::take(&mut request.skip),
                limit: LANES,
            };
            let group = visitor.call(async |mut ops| ops.draw(draw).await).await?;
            group_size = Some(group.group_size);
            // No lane has this position, and an empty list would stand for all.
            request.positions = [group.members, vec![u32::MAX]].concat();
        }

        let page = visitor
            .call(async |mut ops| ops.list_lanes(request).await)
            .await?;
        let batch = page.batch.unwrap_or_default();
        let counts = Counts::from_wire(&batch.counts);
        let matches = (!asked.find.is_empty()).then_some(page.matches);
        let total = group_size
            .or(matches)
            .unwrap_or(state.map_or(counts.total(), |state| counts[state]));
        Ok(Self {
            batch,
            asked,
            lanes: page.lanes,
            total,
        })
    }

    fn link(&self, pairs: &[(&str, &str)]) -> String {
        route(
            "#/batch",
            &[&[("batch", &*self.batch.batch)], pairs].concat(),
        )
    }

    pub fn render(&self) -> Markup {
        let Asked {
            state, find, group, ..
        } = &self.asked;
        let counts = Counts::from_wire(&self.batch.counts);
        let is_narrowed = !find.is_empty() || !group.is_empty();
        let tab = |word: &str| self.link(&[("state", word)]);
        let current = |word: &str| (!is_narrowed && state == word).then_some("true");

        html! {
            section.card #lanes data-narrowed=[is_narrowed.then(|| format!("{find} {group}"))] {
                div.split {
                    h2 { "Lanes" }
                    form.buttons role="search" data-go=(route("batch", &[("batch", &self.batch.batch)])) {
                        input name="find" value=(find) type="search" aria-label="Part of a lane's id" placeholder="Part of a lane's id" autocapitalize="off";
                        button { "Find" }
                    }
                }
                nav.tabs aria-label="Lanes by state" {
                    a #tab-all href=(tab("")) aria-current=[current("")] { "all " (counts.total()) }
                    @for one in LANE_STATES.into_iter().filter(|&one| counts[one] > 0 || one.word() == state) {
                        a id={ "tab-" (one.word()) } href=(tab(one.word())) aria-current=[current(one.word())] { (spaced(one.word())) " " (counts[one]) }
                    }
                }
                @if is_narrowed {
                    p #narrowed {
                        (count(self.total, "lane"))
                        @if group.is_empty() { " with " code { (plain(find)) } " in the id. " } @else { " in this node of the graph. " }
                        a href=(tab("")) { "Show all lanes" }
                    }
                }
                @if !self.lanes.is_empty() {
                    (table("Lanes", &["Lane", "State", "~Time", "~Cost", "Note"], html! { @for it in &self.lanes { (lane(it, &self.batch)) } }))
                }
                (self.pager())
            }
        }
    }

    fn pager(&self) -> Markup {
        let Asked {
            state,
            find,
            group,
            page,
            ..
        } = &self.asked;
        let pages = self.total.div_ceil(LANES).max(1);
        let to = |page: u32| {
            self.link(&[
                ("state", state),
                ("find", find),
                ("group", group),
                ("page", &page.to_string()),
            ])
        };

        html! {
            @if pages > 1 || *page > 1 {
                nav.buttons.pager aria-label="Pages of lanes" {
                    @if *page > 1 { a #previous href=(to((page - 1).min(pages))) { "Previous" } }
                    span #page-number { "Page " (page) " of " (pages) }
                    @if *page < pages { a #next href=(to(page + 1)) { "Next" } }
                }
            }
        }
    }
}

fn lane(lane: &LaneView, batch: &BatchView) -> Markup {
    html! {
        tr id={ "lane-" (lane.id) } {
            td.long { a href=(to_lane(&batch.batch, &lane.id)) { (lane.id) } br; span.faint { (plain(&clip(&lane.title, 120))) } }
            td { (badge(lane.state().word())) }
            td.wide { @if !lane.attempts.is_empty() { (show_duration(words::lane_time(lane, batch.now))) } }
            td.wide { (words::cost(lane.cost).unwrap_or_default()) }
            td.long { (prose(&clip(words::lane_note(lane), 240))) }
        }
    }
}
