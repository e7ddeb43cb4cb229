//! KEDA's external scaler. Its callers cannot send a token, so it gives counts and nothing else.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use laneway_proto::DemandRequest;
use laneway_proto::keda::external_scaler_server::ExternalScaler;
use laneway_proto::keda::{
    GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, MetricSpec,
    MetricValue, ScaledObjectRef,
};
use laneway_runtime::client::{Address, Coordinators, Trust};
use laneway_runtime::token::Secret;
use tonic::{Request, Response, Status};

use crate::context::SharedContext;
use laneway_core::Asker;

const METRIC: &str = "lanes";

#[derive(Clone)]
pub struct Scaler {
    pub context: Arc<SharedContext>,
    /// A standby uses these trust settings and the token below to ask the leader.
    pub trust: Trust,
    pub token: Option<Secret>,
}

impl Scaler {
    /// Counts the lanes that need a worker. Running lanes count too, since KEDA divides the count
    /// by the slots of one worker.
    async fn lanes(&self, object: &ScaledObjectRef) -> Result<u32, Status> {
        let labels = object
            .scaler_metadata
            .get("labels")
            .into_iter()
            .flat_map(|labels| labels.split(','));
        let request = DemandRequest {
            labels: labels
                .map(str::trim)
                .filter(|label| !label.is_empty())
                .map(String::from)
                .collect(),
        };
        let demand = match self.context.ask(Asker::default(), request.clone()).await {
            Ok(demand) => demand,
            Err(_) => {
                let addresses = self
                    .context
                    .addresses()
                    .iter()
                    .filter_map(|url| Address::parse(url, &self.trust).ok())
                    .collect();
                let leader = Coordinators::new(addresses, self.trust.clone(), self.token.as_ref())
                    .find_leader(Duration::from_secs(2))
                    .await;
                leader
                    .map_err(|_| Status::unavailable("no leader can be reached"))?
                    .ops()
                    .measure_demand(request)
                    .await?
                    .into_inner()
            }
        };
        Ok(demand.running + demand.startable)
    }
}

#[tonic::async_trait]
impl ExternalScaler for Scaler {
    type StreamIsActiveStream = BoxStream<'static, Result<IsActiveResponse, Status>>;

    async fn is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<IsActiveResponse>, Status> {
        Ok(Response::new(IsActiveResponse {
            result: self.lanes(request.get_ref()).await? > 0,
        }))
    }

    /// Reports each change between active and idle. The stream stays open through a failover.
    async fn stream_is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<Self::StreamIsActiveStream>, Status> {
        let next = |(scaler, object, told): (Self, ScaledObjectRef, Option<bool>)| async move {
            loop {
                match scaler.lanes(&object).await.map(|lanes| lanes > 0) {
                    Ok(result) if Some(result) != told => {
                        return Some((
                            Ok(IsActiveResponse { result }),
                            (scaler, object, Some(result)),
                        ));
                    }
                    Ok(_) | Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                }
            }
        };
        Ok(Response::new(
            stream::unfold((self.clone(), request.into_inner(), None), next).boxed(),
        ))
    }

    async fn get_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<GetMetricSpecResponse>, Status> {
        let slots = request
            .get_ref()
            .scaler_metadata
            .get("slots")
            .map_or(Some(1), |slots| slots.trim().parse::<u32>().ok());
        let slots = slots.filter(|slots| *slots > 0).ok_or_else(|| {
            Status::invalid_argument("`slots` is not a whole number of 1 or more")
        })?;
        let spec = MetricSpec {
            metric_name: METRIC.into(),
            target_size: slots.into(),
            target_size_float: slots.into(),
        };
        Ok(Response::new(GetMetricSpecResponse {
            metric_specs: vec![spec],
        }))
    }

    async fn get_metrics(
        &self,
        request: Request<GetMetricsRequest>,
    ) -> Result<Response<GetMetricsResponse>, Status> {
        let GetMetricsRequest {
            scaled_object_ref,
            metric_name,
        } = request.into_inner();
        let lanes = self.lanes(&scaled_object_ref.unwrap_or_default()).await?;
        let metric_name = if metric_name.is_empty() {
            METRIC.into()
        } else {
            metric_name
        };
        let value = MetricValue {
            metric_name,
            metric_value: lanes.into(),
            metric_value_float: lanes.into(),
        };
        Ok(Response::new(GetMetricsResponse {
            metric_values: vec![value],
        }))
    }
}
