//! `laneway submit` sends a batch to a coordinator.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use anyhow::Result;
use laneway_model::ids::check_id;
use laneway_model::lane::Lane;
use laneway_model::limits::PAGE_BYTES;
use laneway_proto::{LaneSpec, Rerun, SubmitHeader, SubmitPiece, Submitted, Verb};
use laneway_runtime::system::random_uid;
use prost::Message;
use serde_json::json;
use tokio_stream::Stream;

use super::wait;
use crate::batch_file::{self, CacheFlags, OverrideFlags};
use crate::client::{Access, Client};
use crate::failure::Exit;
use crate::global::Global;
use crate::out::{self, note, say};
use crate::show::follow::Follower;
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Args {
    /// The batch file, or - for standard input
    #[arg(default_value = batch_file::USUAL)]
    file: PathBuf,
    /// Show progress until the batch ends, then report on it
    #[arg(long)]
    wait: bool,
    /// Cancel the batch on SIGINT or SIGTERM; without this, it goes on
    #[arg(long, requires = "wait")]
    cancel_on_signal: bool,
    /// The batch's name, in place of the file's
    #[arg(long, value_parser = |name: &str| check_id(name).map(|()| name.to_owned()))]
    name: Option<String>,
    /// The same key never makes a second batch
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// Change the latest run instead: new lanes join, and those neither running nor satisfied take
    /// their new form
    #[arg(long, conflicts_with = "only")]
    update: bool,
    /// Start a new run even if the last one has landed work for some of the same issues
    #[arg(long, conflicts_with = "update")]
    new: bool,
    #[command(flatten)]
    overrides: OverrideFlags,
    #[command(flatten)]
    cache: CacheFlags,
}

pub async fn submit(args: Args, global: &Global) -> Result<Exit> {
    let mut file = batch_file::read(&args.file, &args.overrides)?;
    file.settings.name = args.name.unwrap_or(file.settings.name);
    file.settings.cache = args.cache.policy(&file.lanes, false)?;
    batch_file::prepare_to_send(&mut file).await?;
    let mut client = Client::new(global, Access::Live)?;
    let signals = args.cancel_on_signal.then(Signals::catch).transpose()?;
    let own_key = args.key.is_some();
    let key = args.key.unwrap_or_else(random_uid);
    let rerun = if args.update {
        Rerun::Update
    } else if args.new {
        Rerun::New
    } else {
        Rerun::UnlessLanded
    };
    let is_standing = file.settings.source.is_some() || !file.settings.schedule.is_empty();
    let header = SubmitHeader {
        settings: Some(file.settings),
        key,
        rerun: rerun.into(),
        ..Default::default()
    };
    let Submitted {
        batch,
        existing,
        is_a_repeat,
        warnings,
        payers,
        ..
    } = send(&mut client, header, file.lanes).await?;
    out::warn(&warnings);

    for line in &payers {
        note!("{line}");
    }

    // If this command made the key, an existing batch is only its own first try, from before a
    // failover.
    let existing = existing && (own_key || args.update);
    if is_a_repeat && own_key && args.update {
        note!("this key was already used for {batch}, so it was not updated again");
    } else if existing && args.update {
        note!(
            "updated {batch}: {}",
            crate::show::counts(&client.summary(&batch).await?)
        );
    } else if existing {
        note!("this key already made {batch}, so no batch was added");
    } else if args.wait {
        note!("submitted {batch}");
    }

    if is_standing && !global.json {
        crate::show::waiting_lines(&client.summary(&batch).await?)
            .for_each(|line| note!("{batch}: {line}"));
    }
    if !args.wait {
        if global.json {
            out::json(&json!({ "batch": batch, "existing": existing }))
        } else {
            say!("{batch}")
        }
        return Ok(Exit::Done);
    }

    let mut follower = Follower::new(&batch, !existing);
    match signals {
        Some(signals) => follow_or_cancel(&mut client, &mut follower, &batch, signals).await?,
        None => wait::follow(&mut client, &mut follower).await?,
    }

    wait::report(&mut client, &batch, global.json).await
}

async fn follow_or_cancel(
    client: &mut Client,
    follower: &mut Follower,
    batch: &str,
    mut signals: Signals,
) -> Result<()> {
    tokio::select! {
        over = wait::follow(client, follower) => return over,
        _ = signals.next() => note!("cancelling {batch}"),
    }

    let cancel = async {
        client.change(Verb::Cancel, batch, None).await?;
        wait::follow(client, follower).await
    };

    tokio::select! {
        over = cancel => over,
        _ = signals.next() => anyhow::bail!("interrupted again; lanes of {batch} may still be running"),
    }
}

pub async fn send(
    client: &mut Client,
    header: SubmitHeader,
    lanes: Vec<Lane>,
) -> Result<Submitted> {
    let stream = submit_stream(header, lanes);
    client
        .call(async |mut ops| ops.submit(stream()).await)
        .await
}

type Pieces = Pin<Box<dyn Stream<Item = SubmitPiece> + Send>>;

/// The most lanes in one piece, since a small lane takes many times its size in memory once it is
/// decoded.
const PIECE_LANES: usize = 1000;

/// Converts the lanes to messages, and returns a function that streams them anew for each try. Each
/// piece is well within what one message may hold.
pub fn submit_stream(header: SubmitHeader, lanes: Vec<Lane>) -> impl Fn() -> Pieces {
    let lanes: Vec<LaneSpec> = lanes.into_iter().map(LaneSpec::from).collect();
    let header = SubmitHeader {
        lanes: lanes.len() as u32,
        ..header
    };
    let mut borders = vec![0];
    let mut bytes = 0;

    for (at, lane) in lanes.iter().enumerate() {
        if bytes >= PAGE_BYTES || at - borders[borders.len() - 1] == PIECE_LANES {
            borders.push(at);
            bytes = 0;
        }
        bytes += lane.encoded_len();
    }

    borders.push(lanes.len());
    let lanes = Arc::new(lanes);
    move || {
        let mut header = Some(header.clone());
        let lanes = lanes.clone();
        let borders = borders.clone();
        let pieces = (1..borders.len()).map(move |end| SubmitPiece {
            header: header.take(),
            lanes: lanes[borders[end - 1]..borders[end]].into(),
        });
        Box::pin(tokio_stream::iter(pieces))
    }
}
