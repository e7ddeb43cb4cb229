//! A call that was let through. However it ends, it is booked: at its true cost, or else at its
//! worst case.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::header::CONTENT_TYPE;
use laneway_model::money::Usd;
use laneway_model::prices;
use laneway_model::text::clip;
use laneway_proto::{Price, Tokens};
use laneway_runtime::telemetry::TRACED;
use tracing::Span;
use tracing::field::Empty;

use super::Relay;
use super::meter::{Meter, Usage};
use super::premium::Premium;
use super::rejection::Rejection;
use crate::spend_requests::SetAside;

const SEARCH_FEE: u64 = 10_000;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub output: u64,
    pub worst: Usd,
    /// What the whole output would have needed, if the output was lowered for want of money.
    pub unshortened: Option<Usd>,
}

pub struct MeteredCall {
    relay: Arc<Relay>,
    price: Option<Price>,
    aside: SetAside,
    bounds: Option<Bounds>,
    hashes: Vec<u64>,
    meter: Option<Meter>,
    /// True if the vendor may have begun on the call.
    pub may_cost: bool,
    span: Span,
}

impl MeteredCall {
    pub fn new(
        relay: &Arc<Relay>,
        model: &str,
        price: Option<Price>,
        aside: SetAside,
        bounds: Option<Bounds>,
        hashes: Vec<u64>,
    ) -> Self {
        relay.in_flight.send_modify(|calls| *calls += 1);
        relay.totals().lacked = None;
        let span = tracing::info_span!(
            target: TRACED,
            parent: &relay.config.span,
            "chat",
            otel.kind = "client",
            otel.status_code = Empty,
            gen_ai.operation.name = "chat",
            gen_ai.request.model = &*clip(model, 200),
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            http.response.status_code = Empty,
            laneway.cost_usd = Empty,
        );
        Self {
            relay: relay.clone(),
            price,
            aside,
            bounds,
            hashes,
            meter: None,
            may_cost: false,
            span,
        }
    }

    pub fn answered(&self, status: hyper::StatusCode) {
        self.span
            .record("http.response.status_code", i64::from(status.as_u16()));
        self.span.record(
            "otel.status_code",
            (!status.is_success()).then_some("error"),
        );
    }

    /// Reads a piece of the reply. Returns true once the reply has said all that bears on its cost.
    fn read(&mut self, chunk: &[u8]) -> bool {
        let Some(meter) = &mut self.meter else {
            return false;
        };
        let had_output = meter.has_output();
        let is_over = meter.push(chunk);
        self.relay.totals().responses += u32::from(meter.has_output() && !had_output);
        is_over
    }

    fn cost(&self, price: &Price, usage: Option<&Usage>) -> Usd {
        let Some(usage) = usage else {
            return match self.bounds {
                Some(bounds) if self.may_cost => bounds.worst,
                Some(_) | None => Usd::ZERO,
            };
        };

        let output = match self.bounds {
            Some(bounds) if !usage.is_whole => bounds.output,
            Some(_) | None => usage.tokens.output,
        };

        let fees = Usd(usage.searches.saturating_mul(SEARCH_FEE));
        let standard = prices::cost(
            price,
            Tokens {
                output,
                ..usage.tokens
            },
            usage.written_for_long,
        );
        (self.premium(usage).on(standard) + fees).min(Usd::ABSURD)
    }

    fn premium(&self, usage: &Usage) -> Premium {
        let config = &self.relay.config;
        config.protocol.premium(&config.url, Some(&usage.given))
    }
}

impl Drop for MeteredCall {
    fn drop(&mut self) {
        let usage = self.meter.as_mut().and_then(Meter::finish);
        self.aside.cost = self
            .price
            .map_or(Usd::ZERO, |price| self.cost(&price, usage.as_ref()));
        let mut totals = self.relay.totals();
        if self.meter.as_ref().is_some_and(Meter::has_failed) {
            totals.note(Some(Rejection::saying("its reply broke off")));
        }
        let tokens = usage.as_ref().map(|usage| usage.tokens).unwrap_or_default();
        self.span
            .record("gen_ai.usage.input_tokens", tokens.all_input() as i64);
        self.span
            .record("gen_ai.usage.output_tokens", tokens.output as i64);
        self.span
            .record("laneway.cost_usd", self.aside.cost.dollars());
        totals.cost = totals.cost + self.aside.cost;
        totals.tokens = totals.tokens + tokens;
        if self.bounds.is_some() && usage.as_ref().is_none_or(|usage| !usage.is_whole) {
            totals.presumed = totals.presumed + self.aside.cost;
        }

        totals.reached_output = self
            .bounds
            .map(|bounds| bounds.output)
            .filter(|most| tokens.output >= *most);
        totals.premium = totals.premium.max(
            usage
                .as_ref()
                .filter(|usage| usage.is_whole)
                .map(|it| self.premium(it)),
        );
        totals.has_unpriced |= self.price.is_none() && self.may_cost;
        if let Some(bounds) = self.bounds
            && tokens.all_input() > 0
        {
            totals.lacked = if tokens.output >= bounds.output {
                bounds.unshortened
            } else {
                None
            };
            self.relay
                .history()
                .add(std::mem::take(&mut self.hashes), tokens.all_input());
        }
        self.relay.in_flight.send_modify(|calls| *calls -= 1);
    }
}

/// Passes the reply's body through the meter. The call is booked before its last event goes on, so
/// the next call finds the money free.
pub fn metered(
    reply: reqwest::Response,
    mut metered_call: Option<MeteredCall>,
) -> UnsyncBoxBody<Bytes, reqwest::Error> {
    let is_json = reply
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    if let Some(metered_call) = &mut metered_call {
        metered_call.meter = Some(Meter::new(metered_call.relay.config.protocol, !is_json));
    }
    let next = async |(mut reply, mut metered_call): (reqwest::Response, Option<MeteredCall>)| {
        let next = reply.chunk().await;
        let Ok(Some(chunk)) = next else {
            metered_call
                .iter_mut()
                .flat_map(|it| &mut it.meter)
                .for_each(|meter| meter.end(next.is_err()));
            return next.map(|_| None);
        };
        metered_call.take_if(|metered_call| metered_call.read(&chunk));
        Ok(Some((Frame::data(chunk), (reply, metered_call))))
    };
    StreamBody::new(futures_util::stream::try_unfold(
        (reply, metered_call),
        next,
    ))
    .boxed_unsync()
}
