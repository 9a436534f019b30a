//! One table of every attribute key that means something, so that each attribute is looked up once.

use foldhash::HashMap;

use super::dialect::Set;
use super::scrub::Rule;
use crate::otlp::item::KeyId;

/// The id of every key that is not in the table.
pub(super) const UNKNOWN: KeyId = 0;

pub(super) struct Keys {
    ids: HashMap<Box<[u8]>, KeyId>,
    meanings: Vec<Meaning>,
}

#[derive(Clone, Copy, Default)]
struct Meaning {
    /// The dialects that a span with this key may be in.
    dialects: Set,
    context: Option<ContextKey>,
    rule: Option<Rule>,
}

/// What a key tells about the run, on whichever span it stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ContextKey {
    User,
    Approver,
    Conversation,
}

impl Keys {
    pub(super) fn new() -> Self {
        Self { ids: HashMap::default(), meanings: vec![Meaning::default()] }
    }

    #[inline]
    pub(super) fn id(&self, key: &[u8]) -> KeyId {
        self.ids.get(key).copied().unwrap_or(UNKNOWN)
    }

    #[inline]
    pub(super) fn dialects(&self, id: KeyId) -> Set {
        self.meanings[id as usize].dialects
    }

    #[inline]
    pub(super) fn rule(&self, id: KeyId) -> Option<Rule> {
        self.meanings[id as usize].rule
    }

    #[inline]
    pub(super) fn context(&self, id: KeyId) -> Option<ContextKey> {
        self.meanings[id as usize].context
    }

    pub(super) fn mark_context(&mut self, key: &str, context: ContextKey) {
        let id = self.intern(key);
        self.meanings[id as usize].context = Some(context);
    }

    /// The key's id. It gets one if it has none.
    pub(super) fn intern(&mut self, key: &str) -> KeyId {
        *self.ids.entry(key.as_bytes().into()).or_insert_with(|| {
            self.meanings.push(Meaning::default());
            (self.meanings.len() - 1) as KeyId
        })
    }

    /// Notes that a span with this key may be in these dialects.
    pub(super) fn mark_dialects(&mut self, id: KeyId, dialects: Set) {
        if id != UNKNOWN {
            self.meanings[id as usize].dialects.add(dialects);
        }
    }

    pub(super) fn mark_content(&mut self, id: KeyId) {
        if id != UNKNOWN {
            self.meanings[id as usize].rule = Some(Rule::Content);
        }
    }

    /// Gives `key` a rule, unless it is known to hold content.
    pub(super) fn allow(&mut self, key: &str, rule: Rule) {
        let id = self.intern(key);
        let slot = &mut self.meanings[id as usize].rule;
        if *slot != Some(Rule::Content) {
            *slot = Some(rule);
        }
    }
}
