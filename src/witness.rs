//! A C2SP witness, which keeps one file for each log: the last checkpoint that it cosigned.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, anyhow};
use axum::response::{IntoResponse as _, Response};
use ed25519_dalek::SigningKey;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Request, StatusCode};
use parking_lot::Mutex;

use crate::evidence::witness::{Refusal, Submission};
use crate::evidence::{Hash, KeyRole, NoteKey, NoteSignature, PublicKey, SignedCheckpoint, Timestamp};
use crate::files;
use crate::keys::KeyFolder;
use crate::net::body;

const MAX_BODY: usize = 256 << 10;

pub(crate) struct Witness {
    folder: PathBuf,
    name: String,
    key: SigningKey,
    logs: Vec<NoteKey>,
    /// The folder's lock file, which keeps other processes out. The mutex is held from reading a log's file
    /// until that is replaced, so that two requests cannot both extend the same checkpoint.
    lock: Mutex<File>,
}

impl Witness {
    /// Makes the folder and the key if they are not there.
    pub(crate) fn open(folder: &Path, name: Option<String>, logs: Vec<NoteKey>) -> anyhow::Result<Self> {
        files::create_private_folder(folder)?;
        let lock = File::create(folder.join("witness.lock")).with_context(|| folder.display().to_string())?;
        lock.try_lock().map_err(|_| {
            anyhow!("another witness uses {}; end it, or name another --data", folder.display())
        })?;
        let key = KeyFolder::new(folder).signing_key_or_new()?;
        let name =
            name.unwrap_or_else(|| format!("spanseal-witness/{}", PublicKey::from(key.verifying_key()).id()));
        let witness = Self { folder: folder.into(), name, key, logs, lock: Mutex::new(lock) };
        witness.logs.iter().try_for_each(|log| witness.last(Hash::of(&log.name)).map(drop))?;
        Ok(witness)
    }

    pub(crate) fn key(&self) -> NoteKey {
        NoteKey::new(&self.name, KeyRole::Witness, self.key.verifying_key().into())
    }

    /// Writes the `tlog-policy` that requires this witness, and returns its path.
    pub(crate) fn write_policy(&self) -> anyhow::Result<PathBuf> {
        let mut policy = String::new();
        for (index, log) in self.logs.iter().enumerate() {
            // A policy may name a key only once, but a recovered log keeps the key of the log before it. The
            // earlier log's line is then commented out.
            let is_replaced = self.logs[index + 1..].iter().any(|later| later.key == log.key);
            policy += &format!("{}log {log}\n", if is_replaced { "# " } else { "" });
        }
        policy += &format!("witness mine {}\nquorum mine\n", self.key());
        let path = self.folder.join("policy");
        files::write_private(&path, policy.as_bytes())?;
        Ok(path)
    }

    pub(crate) async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let monitored =
            path.strip_suffix("/checkpoint").and_then(|hash| hash.strip_prefix('/')?.parse().ok());
        let result = match (head.method, monitored) {
            (Method::POST, _) if path == "/add-checkpoint" => {
                match body::read(axum::body::Body::new(body), MAX_BODY).await {
                    Ok(body) => tokio::task::spawn_blocking(move || self.add(&body)).await,
                    Err(error) => return (error.status(), format!("{error}\n")).into_response(),
                }
            }
            (Method::GET, Some(origin)) => tokio::task::spawn_blocking(move || self.show(origin)).await,
            _ => return (StatusCode::NOT_FOUND, "this witness takes POST /add-checkpoint\n").into_response(),
        };
        match result.map_err(anyhow::Error::from).flatten() {
            Ok(text) => text.into_response(),
            Err(error) => refuse(&error),
        }
    }

    fn add(&self, body: &[u8]) -> anyhow::Result<String> {
        let submission = str::from_utf8(body).ok().and_then(Submission::parse).ok_or(Refusal::Malformed)?;
        submission.authenticate(&self.logs)?;
        let checkpoint = &submission.note.checkpoint;
        let origin = Hash::of(&checkpoint.origin);

        let _guard = self.lock.lock();
        let last = self.last(origin)?.map(|note| note.checkpoint);
        if let Err(refusal) = submission.extends(last.as_ref()) {
            let seen = last.map_or(0, |last| last.size);
            if refusal == Refusal::Fork {
                let (log, size) = (&checkpoint.origin, checkpoint.size);
                tracing::warn!(
                    "refused {log} at size {size}, which does not extend what was cosigned at size {seen}"
                );
            }
            return Err(refusal.into());
        }
        let now = Timestamp::now().as_second().max(1).cast_unsigned();
        let line = submission.note.cosign(&self.name, &self.key, now);
        let mut note = submission.note;
        let is_logs = |line: &NoteSignature| self.logs.iter().any(|log| line.is_of(log));
        note.signatures =
            note.signatures.into_iter().filter(is_logs).take(16).chain([line.clone()]).collect();
        // Durable before the answer, or a restart could forget what was cosigned.
        files::write_private(&self.file(origin), note.to_string().as_bytes())?;
        Ok(line.to_string())
    }

    fn show(&self, origin: Hash) -> anyhow::Result<String> {
        Ok(self.last(origin)?.ok_or(Refusal::UnknownLog)?.to_string())
    }

    fn last(&self, origin: Hash) -> anyhow::Result<Option<SignedCheckpoint>> {
        let path = self.file(origin);
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.with_context(|| path.display().to_string())?,
        };
        let problem =
            || format!("{} is damaged; restore it, since without it a fork would pass", path.display());
        SignedCheckpoint::parse(&text).with_context(problem).map(Some)
    }

    fn file(&self, origin: Hash) -> PathBuf {
        self.folder.join(format!("{origin}.checkpoint"))
    }
}

fn refuse(error: &anyhow::Error) -> Response {
    let Some(&refusal) = error.downcast_ref::<Refusal>() else {
        tracing::error!("nothing can be cosigned: {error:#}");
        return (StatusCode::INTERNAL_SERVER_ERROR, "the witness cannot use its folder\n").into_response();
    };
    let status = StatusCode::from_u16(refusal.status()).unwrap_or(StatusCode::BAD_REQUEST);
    let kind = if status == StatusCode::CONFLICT { "text/x.tlog.size" } else { "text/plain; charset=utf-8" };
    (status, [(CONTENT_TYPE, kind)], format!("{refusal}\n")).into_response()
}
