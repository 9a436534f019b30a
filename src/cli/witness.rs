//! `spanseal witness`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, ensure};

use super::serve::Signals;
use super::terminal::{say, warn};
use crate::config::{Config, ServerTls};
use crate::evidence::{KeyRole, NoteKey};
use crate::net::listener::Listener;
use crate::tasks::Supervisor;
use crate::witness::Witness;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A log to cosign, as its operator's `spanseal ledger key` prints it; repeat it for each key
    #[arg(long, required = true, value_name = "KEY", value_parser = log_key)]
    log: Vec<NoteKey>,
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "localhost:4320")]
    listen: String,
    /// The name in cosignatures, such as example.com/witness [default: one made from the key]
    #[arg(long)]
    name: Option<String>,
    /// Serve HTTPS with this certificate chain
    #[arg(long, value_name = "PEM", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

pub(super) fn run(config: &Config, args: Args) -> anyhow::Result<()> {
    ensure!(
        args.name.as_deref().is_none_or(NoteKey::is_name),
        "--name cannot be empty or have spaces or `+`"
    );
    super::log::start(config.log.encoding);
    let witness = Arc::new(Witness::open(&config.data.join("witness"), args.name, args.log)?);
    let policy = witness.write_policy()?;
    let tls = args.tls_cert.zip(args.tls_key);
    let tls = tls.map(|(cert_file, key_file)| ServerTls { cert_file, key_file, client_ca_file: None });
    super::runtime()?.block_on(async {
        let mut signals = Signals::new()?;
        let listener = Listener::bind(&args.listen, tls.as_ref()).await?;
        let supervisor = Supervisor::default();
let (address, key, tasks) = (listener.address(), witness.key(), supervisor.new_group());
        listener.serve(config.limits, &tasks, move |request, _| witness.clone().handle(request));
        warn(format_args!(
            "Give the log's operator this address and key. `spanseal verify --policy {}` requires this witness.",
            policy.display()
        ));
        let _ = say(format_args!("listening witness={address} key={key}"));
        tokio::select! {
            _ = signals.next() => {}
            death = supervisor.death() => return Err(death.into()),
        }
        tasks.finish().await;
        Ok(())
    })
}

fn log_key(text: &str) -> anyhow::Result<NoteKey> {
    NoteKey::parse(text.trim(), KeyRole::Log)
        .context("expected ORIGIN+ID+KEY, as `spanseal ledger key` prints it")
}
