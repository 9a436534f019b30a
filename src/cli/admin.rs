//! The small commands that look after a store.

use std::borrow::Cow;
use std::path::Path;

use serde_json::json;

use super::terminal::{json_line, out, say, table, warn};
use crate::config::Config;
use crate::error::{Error, StoreError};
use crate::evidence::PublicKey;
use crate::keys::generate_keys;
use crate::operations::Store;
use crate::operations::queue::{self, QueueSizes};

#[derive(clap::Subcommand)]
pub(super) enum KeyCommand {
    /// Print the public key that clients need, then any retired ones
    Public,
    /// Retire the signing key and print the keys; old evidence stays verifiable
    Rotate,
    /// Make the private keys without a store, as for a Kubernetes Secret
    Generate,
}

#[derive(clap::Args)]
pub(super) struct WithheldArgs {
    /// Print one JSON object for each key
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct QueueArgs {
    /// Queue again the copies that the next hop refused
    #[arg(long)]
    retry: bool,
    /// Delete the copies that the next hop refused; the evidence stays
    #[arg(long, conflicts_with = "retry")]
    discard: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn key(config: Config, command: KeyCommand) -> anyhow::Result<()> {
    let folder = config.keys_folder();
    let keys = match command {
        KeyCommand::Public => match Store::open(config.clone()) {
            // Clients need the public key before the first run, so a store that does not exist yet is no
            // error here.
            Err(Error::Store(StoreError::Absent(place))) => {
                let store = Store::open_or_create(config)?;
                warn(format_args!(
                    "There was no store in {place}, so one was made. Its private keys are in {}.",
                    folder.display()
                ));
                store.public_keys()?
            }
            store => store?.public_keys()?,
        },
        KeyCommand::Rotate => {
            let store = Store::open(config)?;
            let key = store.rotate_key()?;
            warn(format_args!(
                "The key {} signs from now on. Give clients and witnesses the new keys, and back up {}.",
                key.id(),
                folder.display()
            ));
            store.public_keys()?
        }
        KeyCommand::Generate => {
            anyhow::ensure!(
                !folder.exists() || folder.read_dir()?.next().is_none(),
                "{} is not empty; name a new folder with --data",
                folder.display()
            );
            let key = generate_keys(&folder)?;
            warn(format_args!("The private keys are in {}.", folder.display()));
            vec![key]
        }
    };
    Ok(out(keys.iter().map(PublicKey::to_pem).collect::<String>())?)
}

pub(super) fn erase(store: &Store, run: &str) -> anyhow::Result<()> {
    let run = store.erase(run)?;
    let remains = match store.config().store {
        None => "Backups made before now still have them.",
        Some(_) => "Earlier backups still have them, and PostgreSQL's files do until it reuses the space.",
    };
    Ok(say(format_args!("The originals and salts of run {run} are destroyed. {remains}"))?)
}

pub(super) fn backup(store: &Store, folder: &Path) -> anyhow::Result<()> {
    store.backup(folder)?;
    Ok(say(format_args!(
        "{} has the store and its private keys. Keep it as secret as the data folder.",
        folder.display()
    ))?)
}

pub(super) fn withheld(store: &Store, args: &WithheldArgs) -> anyhow::Result<()> {
    let counts = store.withheld()?;
    if args.json {
        return Ok(out(counts
            .iter()
            .map(|(key, count)| json_line(&json!({"key": key, "count": count})))
            .collect::<String>())?);
    }
    if counts.is_empty() {
        warn(
            "Nothing has been withheld. Values are counted when copies are made, by `serve --forward` or `seal --scrubbed`.",
        );
        return Ok(());
    }
    let rows: Vec<_> =
        counts.into_iter().map(|(key, count)| [count.to_string(), key].map(Cow::from)).collect();
    out(table("", ["values", "key"], &rows))?;
    warn("To let a key's values leave, add it to `scrub.keep`.");
    Ok(())
}

pub(super) fn queue(store: &Store, args: &QueueArgs) -> anyhow::Result<()> {
    if args.retry {
        queue::retry_set_aside(store)?;
    } else if args.discard {
        queue::discard_set_aside(store)?;
    }
    let QueueSizes { queued, set_aside } = queue::sizes(store)?;
    Ok(match args.json {
        true => out(json_line(&json!({"queued_bytes": queued, "set_aside_bytes": set_aside}))),
        false => say(format_args!(
            "{queued} bytes wait for the next hop, and {set_aside} that it refused are set aside."
        )),
    }?)
}
