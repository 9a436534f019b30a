//! `spanseal export` and `spanseal disclose`.

use std::fs::{self, File};
use std::io::Write as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};

use super::runs::{FilterArgs, warn_if_open};
use super::terminal::{counted, out, printable, warn};
use crate::archive::RunState;
use crate::evidence::Bundle;
use crate::operations::Store;
use crate::operations::handover::{Handover, Unvouched};
use crate::sealer::Sealer;

const PAGE: &str = include_str!("../../verifier/verify.html");
const PAGE_SLOT: &str = r#"<script type="application/json" id="embedded">"#;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("filter").multiple(true).requires("out").conflicts_with("run"))]
pub(super) struct Args {
    /// A trace id, a receipt id or an unambiguous prefix
    #[arg(required_unless_present = "filter")]
    run: Option<String>,
    /// Export every sealed run, into the folder --out
    #[arg(long, group = "filter")]
    all: bool,
    #[command(flatten)]
    filter: FilterArgs,
    /// The file to write, or for several runs the folder [default: standard output]
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// Write only the manifest
    #[arg(long, group = "form")]
    manifest: bool,
    /// Write only the receipt
    #[arg(long, group = "form")]
    receipt: bool,
    /// Write a page that shows the run in a browser; an --out that ends in .html implies it
    #[arg(long, group = "form")]
    html: bool,
    /// First seal the spans that the run has now, without waiting for it to go quiet
    #[arg(long, requires = "run")]
    seal: bool,
}

#[derive(clap::Args)]
pub(super) struct DiscloseArgs {
    /// A trace id, a receipt id or an unambiguous prefix
    run: String,
    /// The call's number, as `spanseal show` lists it; 0 opens the header
    seq: u64,
    /// arguments, result, error, approver, user (in the header) or a hidden name; may be repeated [default: all that the call has]
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    field: Vec<String>,
    /// The file to write, which will hold the content in clear
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

#[derive(Clone, Copy)]
enum Form {
    Bundle,
    Manifest,
    Receipt,
    Page,
}

pub(super) fn run(store: &Store, args: Args) -> anyhow::Result<()> {
    let names_page =
        args.run.is_some() && args.out.as_ref().is_some_and(|path| path.extension() == Some("html".as_ref()));
    let forms = [
        (args.manifest, Form::Manifest),
        (args.receipt, Form::Receipt),
        (args.html || names_page, Form::Page),
    ];
    let form = forms.into_iter().find_map(|(chosen, form)| chosen.then_some(form)).unwrap_or(Form::Bundle);
    let Some(run) = &args.run else {
        return several(store, &args.filter.into(), form, &args.out.unwrap_or_default());
    };
    if args.seal {
        Sealer::new(store)?.seal(&[store.run(run)?.run_id])?;
    }
    let mut handover = form.handover(store);
    handover.wait_for(run)?;
    let text = form.text(handover.bundle(run)?)?;
    warn_if_unvouched(handover.finish());
    warn_if_open(&store.run(run)?);
    match &args.out {
        Some(path) => fs::write(path, text).with_context(|| path.display().to_string())?,
        None => out(text)?,
    }
    if matches!(form, Form::Page) {
        warn(
            "A page from the issuer is a convenience, not a check. A careful client verifies the bundle with their own copy of a verifier.",
        );
    }
    Ok(())
}

pub(super) fn disclose(store: &Store, args: &DiscloseArgs) -> anyhow::Result<()> {
    let mut handover = Handover::new(store);
    handover.wait_for(&args.run)?;
    let bundle = handover.disclose(&args.run, args.seq, &args.field)?;
    warn_if_unvouched(handover.finish());
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let written = options
        .write(true)
        .create(true)
        .truncate(true)
        .open(&args.out)
        .and_then(|mut file| file.write_all(bundle.to_json().as_bytes()));
    written.with_context(|| args.out.display().to_string())?;
    let fields: Vec<_> = bundle.disclosures.iter().map(|disclosure| disclosure.field.as_str()).collect();
    warn(format_args!("{} opens these of line {}: {}.", args.out.display(), args.seq, fields.join(", ")));
    Ok(())
}

pub(super) fn warn_if_unvouched(Unvouched { bundles, by, cause }: Unvouched) {
    let what = match bundles {
        0 => return,
        1 => "The evidence is".into(),
        _ => format!("{bundles} runs are"),
    };
    let absent = Vec::from_iter(by).join(", ");
    let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
    warn(format_args!(
        "{what} not vouched for by {absent}{cause}. It verifies, but not for a client who requires them; \
         a later export has whatever they add."
    ));
}

/// The verifier's page with this bundle inside.
pub(super) fn page(bundle: &Bundle) -> anyhow::Result<String> {
    // In a script element, only `<` can end the text early. JSON lets any character be spelled out.
    let evidence = serde_json::to_string(&[bundle.to_json()])?;
    let evidence =
        printable(&evidence).replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    let (before, after) =
        PAGE.split_once(&format!("{PAGE_SLOT}null")).context("the page has no place for evidence")?;
    Ok([before, PAGE_SLOT, &evidence, after].concat())
}

fn several(store: &Store, filter: &crate::archive::Filter, form: Form, folder: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    let (mut written, mut unsealed, mut failed) = (0u64, 0u64, 0u64);
    let mut handover = form.handover(store);
    handover.wait_for_all()?;
    for run in store.runs(filter)? {
        let run = run?;
        unsealed += u64::from(matches!(run.state, RunState::Open | RunState::SetAside));
        if run.receipt_id.is_none() {
            continue;
        }
        match handover.bundle(&run.run_id.to_string()) {
            Ok(bundle) => {
                let path = folder.join(format!("{}.{}", run.run_id, form.extension()));
                fs::write(&path, form.text(bundle)?).with_context(|| path.display().to_string())?;
                written += 1;
            }
            Err(error) => {
                warn(format_args!("run {}: {error}", run.run_id));
                failed += 1;
            }
        }
    }
    warn(format_args!("Wrote {} to {}.", counted(written, "run"), folder.display()));
    warn_if_unvouched(handover.finish());
    if unsealed > 0 {
        warn(format_args!("{unsealed} runs have spans that are not sealed yet; `spanseal runs` lists them."));
    }
    ensure!(failed == 0, "{failed} runs could not be exported");
    Ok(())
}

impl Form {
    fn handover(self, store: &Store) -> Handover {
        match self {
            Self::Bundle | Self::Page => Handover::new(store),
            Self::Manifest | Self::Receipt => Handover::without_proof(store),
        }
    }

    fn text(self, bundle: Bundle) -> anyhow::Result<String> {
        Ok(match self {
            Self::Bundle => bundle.to_json(),
            Self::Manifest => bundle.manifest.unwrap_or_default(),
            Self::Receipt => bundle.receipt_json(),
            Self::Page => page(&bundle)?,
        })
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Bundle => "json",
            Self::Manifest => "jsonl",
            Self::Receipt => "receipt.json",
            Self::Page => "html",
        }
    }
}
