//! Reads what any span can say about its run: for whom it was made, who decided, and what it belongs to.

use foldhash::HashMap;

use super::Subject;
use super::decisions::APPROVER;
use crate::capture::commit::Committer;
use crate::capture::facts::{Carrier, Content, Observation};
use crate::capture::keys::{ContextKey, Keys};
use crate::error::NoRandomness;
use crate::evidence::RunId;
use crate::otlp::value::Value;

/// The keys that name the person on whose behalf a run is made, the best first.
pub(in crate::capture) const USER_KEYS: [&str; 7] = [
    "spanseal.user",
    "user.id",
    "enduser.id",
    "langfuse.user.id",
    "langsmith.metadata.user_id",
    "traceloop.association.properties.user_id",
    "sentry.user.id",
];

const APPROVER_KEYS: [&str; 2] = [APPROVER, "pydantic_ai.approval.answered_by"];

const CONVERSATION_KEYS: [&str; 5] = [
    "gen_ai.conversation.id",
    "session.id",
    "langfuse.session.id",
    "langsmith.metadata.thread_id",
    "langsmith.metadata.session_id",
];

/// Reads the items of one request.
#[derive(Default)]
pub(in crate::capture) struct ContextReader<'a> {
    /// The user that the current resource names.
    default_user: Option<Value<'a>>,
    /// Some emitters repeat the user on every span, which needs only one commitment.
    last_users: HashMap<RunId, (Value<'a>, Content)>,
}

pub(super) fn mark_keys(keys: &mut Keys) {
    let lists = [
        (&USER_KEYS[..], ContextKey::User),
        (&APPROVER_KEYS, ContextKey::Approver),
        (&CONVERSATION_KEYS, ContextKey::Conversation),
    ];
    for (list, context) in lists {
        list.iter().for_each(|key| keys.mark_context(key, context));
    }
}

impl<'a> ContextReader<'a> {
    /// Starts on the items of a resource with these attributes.
    pub(in crate::capture) fn begin_resource(
        &mut self,
        attributes: impl Iterator<Item = (&'a [u8], Value<'a>)>,
    ) {
        self.default_user = best(&USER_KEYS, attributes);
    }

    pub(super) fn has_default_user(&self) -> bool {
        self.default_user.is_some()
    }

    pub(super) fn read(
        &mut self,
        keys: &Keys,
        Subject { item, carrier, .. }: Subject<'_, 'a>,
        observation: &mut Option<Box<Observation>>,
        committer: &mut Committer,
    ) -> Result<(), NoRandomness> {
        // A log record has all its attributes in its one event. A span's events are about other things.
        let attributes = if carrier == Carrier::LogRecord { &item.inner } else { &item.attributes };
        let with = |context| {
            let attributes =
                attributes.iter().filter(move |attribute| keys.context(attribute.id) == Some(context));
            attributes.map(|attribute| (attribute.key, attribute.value))
        };
        let run = item.run().unwrap_or_default();
        let opens_run = observation.as_deref().is_some_and(Observation::opens_run);
        if let Some(user) =
            best(&USER_KEYS, with(ContextKey::User)).or(self.default_user.filter(|_| opens_run))
        {
            observation.get_or_insert_default().user = self.user(run, user, committer)?;
        }
        if let Some(approver) = best(&APPROVER_KEYS, with(ContextKey::Approver)) {
            observation.get_or_insert_default().approver = committer.value(approver)?;
        }
        if let Some(id) = best(&CONVERSATION_KEYS, with(ContextKey::Conversation)).and_then(Value::text) {
            observation.get_or_insert_default().conversation.get_or_insert_with(|| committer.key.tag(id));
        }
        let linked = item.links.iter().filter_map(|link| link.trace_id.try_into().ok().map(RunId));
        let mut links: Vec<_> = linked.filter(|&trace| trace != run && trace != RunId::default()).collect();
        if !links.is_empty() {
            links.sort_unstable();
            links.dedup();
            observation.get_or_insert_default().links = links;
        }
        Ok(())
    }

    fn user(
        &mut self,
        run: RunId,
        user: Value<'a>,
        committer: &mut Committer,
    ) -> Result<Option<Content>, NoRandomness> {
        if let Some(&(_, content)) = self.last_users.get(&run).filter(|(last, _)| *last == user) {
            return Ok(Some(content));
        }
        let content = committer.content(user)?;
        self.last_users.extend(content.map(|content| (run, (user, content))));
        Ok(content)
    }
}

/// The value under the first of `keys` that has one. Of a key that occurs twice, the last counts.
fn best<'a>(keys: &[&str], attributes: impl Iterator<Item = (&'a [u8], Value<'a>)>) -> Option<Value<'a>> {
    let has_value = |value: &Value| {
        !matches!(value, Value::Empty | Value::Text(b"")) && !value.text().is_some_and(is_stand_in)
    };
    let ranked = attributes.filter(|(_, value)| has_value(value));
    let ranked = ranked
        .filter_map(|(key, value)| Some((keys.iter().position(|known| known.as_bytes() == key)?, value)));
    ranked.reduce(|best, next| if next.0 <= best.0 { next } else { best }).map(|(_, value)| value)
}

/// A scrubber's stand-in, as in `[Filtered]`, would make all users one and all conversations one.
fn is_stand_in(text: &[u8]) -> bool {
    matches!(
        text,
        [b'[', .., b']'] | [b'<', .., b'>'] | [b'_', b'_', .., b'_', b'_'] | [b'*', b'*', b'*', ..]
    )
}
