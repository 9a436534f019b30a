//! `spanseal runs` and `spanseal show`.

use std::borrow::Cow;

use super::terminal::{json_line, out, table, warn};
use super::{report, word};
use crate::archive::{Filter, RunState, RunSummary};
use crate::evidence::Timestamp;
use crate::operations::time::parse_time;
use crate::operations::{Store, receipts};

#[derive(clap::Args)]
pub(super) struct FilterArgs {
    /// Only runs of this service
    #[arg(long, value_name = "NAME", group = "filter")]
    service: Option<String>,
    /// Only runs with this conversation id
    #[arg(long, value_name = "ID", group = "filter")]
    conversation: Option<String>,
    /// Only runs received since this time: 2027-01-31, 2027-01-31T08:00Z, or 24h for a day ago
    #[arg(long, value_name = "TIME", group = "filter", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only runs received before this time
    #[arg(long, value_name = "TIME", group = "filter", value_parser = parse_time)]
    until: Option<Timestamp>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("filter").multiple(true))]
pub(super) struct ListArgs {
    #[command(flatten)]
    filter: FilterArgs,
    /// The most runs to list [default: 50, with --json 10000]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// List every run
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print one JSON object for each run
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct ShowArgs {
    /// A trace id, a receipt id or an unambiguous prefix
    run: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn list(store: &Store, args: ListArgs) -> anyhow::Result<()> {
    let limit = args.limit.unwrap_or(if args.json { 10_000 } else { 50 });
    let filter = args.filter.into();
    let mut runs = store.runs(&filter)?;
    let mut shown = runs.by_ref().take(if args.all { usize::MAX } else { limit }).peekable();
    if shown.peek().is_none() && !args.json {
        warn(match store.runs(&Filter::default())?.next() {
            Some(_) => "No run matches. A service and a conversation are known only once a run is sealed.",
            None => {
                "There is no run yet. Send spans to `spanseal serve`, or seal files with `spanseal seal`."
            }
        });
    }
    while shown.peek().is_some() {
        let page: Vec<_> = shown.by_ref().take(1000).collect::<Result<_, _>>()?;
        let heads = ["run", "last span (UTC)", "service", "calls", "revision", "verdict", "state"];
        out(if args.json {
            page.iter().map(json_line).collect()
        } else {
            table("", heads, &page.iter().map(row).collect::<Vec<_>>())
        })?;
    }
    if runs.next().is_some() {
        warn(format_args!("These are the newest {limit}. --all lists the rest."));
    }
    Ok(())
}

pub(super) fn show(store: &Store, args: &ShowArgs) -> anyhow::Result<()> {
    let verified = receipts::check_run(store, &args.run)?;
    warn_if_open(&store.run(&args.run)?);
    Ok(out(if args.json { json_line(&report::to_json(&verified)) } else { report::describe(&verified) })?)
}

pub(super) fn warn_if_open(run: &RunSummary) {
    if run.state != RunState::Sealed {
        warn(format_args!(
            "Run {} has newer spans that are not sealed yet; another revision may follow.",
            run.run_id
        ));
    }
}

fn row(run: &RunSummary) -> [Cow<'static, str>; 7] {
    let state = match &run.problem {
        Some(problem) => format!("set aside: {problem}"),
        None if run.erased && run.state == RunState::Sealed => "sealed, erased".into(),
        None => word(run.state),
    };
    let time = run.last_seen.strftime("%F %T").to_string();
    [
        run.run_id.to_string(),
        time,
        word(&run.service),
        word(run.call_count),
        run.revision.to_string(),
        word(run.verdict),
        state,
    ]
    .map(Cow::from)
}

impl From<FilterArgs> for Filter {
    fn from(FilterArgs { service, conversation, since, until }: FilterArgs) -> Self {
        Self { service, conversation, since, until }
    }
}
