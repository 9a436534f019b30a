//! Writes a run's manifest under its policy, and judges it.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use sha2::{Digest as _, Sha256};

use crate::capture::Part;
use crate::capture::assemble::{Assembly, Line, Senders};
use crate::capture::commit::{Committer, Originals, as_name};
use crate::capture::facts::{Fact, Name, Shown};
use crate::capture::record::{NO_FINGERPRINT, Record, RecordId};
use crate::config::{Config, Hideable, Policy};
use crate::error::Result;
use crate::evidence::manifest::write_canonical;
use crate::evidence::ruleset::{Listed, evident_gaps, judge};
use crate::evidence::{
    Call, Code, Commitment, ConversationId, Field, Hash, Header, ListSource, MANIFEST_FORMAT, Params, Time,
    ToolList, merkle,
};
use crate::policy;
use crate::random::Random;
use crate::store::runs::RunRow;
use crate::store::seals::CHUNK_CALLS;
use crate::vault::{IntakeKey, Tag};

/// The next revision of a run, not yet signed.
pub(super) struct Manifest {
    pub(super) header: Header,
    pub(super) chunks: Vec<Vec<u8>>,
    pub(super) roots: Vec<Hash>,
    pub(super) params: Params,
    pub(super) codes: BTreeSet<Code>,
    /// Equal for two revisions that would say the same.
    pub(super) digest: Hash,
    pub(super) service: Option<CompactString>,
    /// The commitments made to hide names, which must be stored with the seal.
    pub(super) hidden: Option<Part>,
}

/// What a manifest will say.
pub(super) struct Draft {
    header: Header,
    calls: Vec<Call>,
    codes: BTreeSet<Code>,
    service: Option<CompactString>,
    hidden: Option<Part>,
}

/// Hides names, with the commitments that earlier revisions used.
struct Hider<'h> {
    fields: &'h [Hideable],
    earlier: &'h HashMap<RecordId, Commitment>,
    made: HashMap<RecordId, Commitment>,
    committer: Committer<'h>,
}

/// A list that can also be asked about hidden names.
struct Listing<'l> {
    list: &'l ToolList,
    key: &'l IntakeKey,
    tags: OnceCell<HashSet<Entry>>,
}

/// A list's entry, by the tag of its text.
#[derive(PartialEq, Eq, Hash)]
enum Entry {
    Name(Tag),
    Prefix(Tag),
}

/// Whose run it is: each policy has a client of its own.
pub(super) fn client_of(config: &Config, senders: &Senders, key: &IntakeKey) -> Tag {
    key.tag(
        &[b"\0client", policy_of(config, senders).map_or(policy::DEFAULT, |policy| &policy.name).as_bytes()]
            .concat(),
    )
}

fn policy_of<'c>(config: &'c Config, senders: &Senders) -> Option<&'c Policy> {
    Policy::select(&config.policies, &senders.credentials, &senders.services)
}

/// Both tags are keyed, so the result tells nothing of the conversation's id, and differs between clients.
fn pseudonym(client: Tag, conversation: Tag) -> ConversationId {
    let Hash(hash) =
        Hash::of_parts(&[b"spanseal conversation", &client.0.to_le_bytes(), &conversation.0.to_le_bytes()]);
    ConversationId(std::array::from_fn(|index| hash[index]))
}

impl Draft {
    pub(super) fn new(
        run: &RunRow,
        assembly: Assembly,
        earlier: &HashMap<RecordId, Commitment>,
        config: &Config,
        key: &IntakeKey,
        random: &mut Random,
    ) -> Result<Self> {
        let service = assembly.senders.services.into_iter().flatten().next();
        let policy = policy_of(config, &assembly.senders);
        let agreed =
            policy.and_then(|policy| policy.allowed_tools.as_ref()).map(|list| (list, ListSource::Policy));
        let (allowed, source) =
            agreed.or(assembly.declared_tools.map(|list| (list, ListSource::Declared))).unzip();
        let required = policy.and_then(|policy| policy.approval_required.as_ref());

        let mut originals = Originals::default();
        let mut hider = Hider {
            fields: policy.map_or(&[], |policy| &policy.hide),
            earlier,
            made: HashMap::default(),
            committer: Committer { originals: &mut originals, random, key, wildcards: &[] },
        };
        let mut header = Header {
            verify: config.issuer.instructions(),
            allowed_tools: allowed.map(|list| hider.list(b"allowed", list)).transpose()?,
            allowed_tools_source: source,
            approval_required: Some(hider.list(b"approval", required.unwrap_or(&ToolList::default()))?),
            blind_spots: assembly.blind_spots.into_iter().collect(),
            call_count: assembly.lines.len() as u64,
            client: None,
            continued_in: assembly.continued_in.into_iter().collect(),
            conversation: assembly.conversation.map(|conversation| pseudonym(assembly.client, conversation)),
            coverage: assembly.coverage,
            declared_calls: assembly.declared_calls.map(Into::into),
            format: MANIFEST_FORMAT.into(),
            gaps: Vec::new(),
            policy: None,
            revision: 0,
            root: assembly.root,
            run_id: run.id,
            service: service.map(|service| hider.service(service)).transpose()?,
            supersedes: None,
            user: assembly.user,
        };
        let lists =
            [allowed, required].map(|list| list.map(|list| Listing { list, key, tags: OnceCell::new() }));
        let listed = |line: &Line| {
            let [allowed, needs_approval] = lists
                .each_ref()
                .map(|list| Some(list.as_ref().zip(line.tool).is_some_and(|(list, tool)| list.has(tool))));
            Listed { allowed, needs_approval }
        };
        let listings: Vec<_> = assembly.lines.iter().map(listed).collect();
        let is_unproven = |(line, listed): (&Line, &Listed)| {
            line.is_approval_unproven && line.outcome.ran() && listed.needs_approval == Some(true)
        };
        let mut gaps = assembly.gaps;
        gaps.extend(assembly.lines.iter().zip(&listings).any(is_unproven).then_some(Code::ApprovalUnproven));
        let calls: Vec<Call> =
            (1..).zip(assembly.lines).map(|(seq, line)| hider.call(seq, line)).collect::<Result<_>>()?;
        gaps.extend(evident_gaps(&header, &calls));
        header.gaps = gaps.into_iter().collect();
        let codes = judge(&header, calls.iter().zip(listings)).raised;

        let mut records = Vec::new();
        hider.made.into_iter().for_each(|(id, commitment)| {
            Record::put(&mut records, id, NO_FINGERPRINT, &Fact::Hidden(commitment))
        });
        let originals =
            (!records.is_empty()).then(|| key.encrypt(run.id, originals.0, random)).transpose()?;
        let hidden = originals.map(|originals| Part {
            run: run.id,
            records,
            originals: Some(originals),
            ..Part::default()
        });

        Ok(Self { header, calls, codes, service: service.map(Into::into), hidden })
    }

    /// The manifest of the run's next revision.
    pub(super) fn write(self, run: &RunRow) -> Manifest {
        let Self { mut header, calls, codes, service, hidden } = self;
        // The digest leaves out what says nothing about the run: the revision's place in its chain, which is not
        // filled in yet, and where the issuer publishes its key.
        let instructions = std::mem::take(&mut header.verify);
        let mut said = Vec::with_capacity(640);
        write_canonical(&header, &mut said);
        header.verify = instructions;
        header.revision = run.revision + 1;
        header.supersedes = run.latest.as_ref().map(|latest| latest.receipt_id);
        let Text { chunks, roots, sha256 } = write_lines(&header, &calls);
        let params = Params::of(&header, sha256, merkle::root(&roots));
        let digest = Hash::of_parts(&[&said, &params.merkle_root.0]);
        Manifest { header, chunks, roots, params, codes, digest, service, hidden }
    }
}

impl Hider<'_> {
    fn call(&mut self, seq: u64, line: Line) -> Result<Call> {
        // One span can carry the decisions of several calls, which must not share a salt.
        let call_id = line.call_id.filter(|_| !line.has_tool_span).map_or(0, |id| id.tag.0).to_le_bytes();
        let mut name = |field: Hideable, name: Option<&Name>| -> Result<_> {
            Ok(match name.map(|name| &name.shown) {
                None | Some(Shown::Masked(_) | Shown::NotKept) => None,
                Some(Shown::Hidden(hidden)) => Some(Field::Hidden(hidden.commitment)),
                Some(Shown::Clear(text)) if !self.fields.contains(&field) => Some(Field::Clear(text.clone())),
                Some(Shown::Clear(text)) => {
                    // Any of the line's spans finds the commitment again, after more spans have joined it.
                    let spans = line
                        .span_ids
                        .iter()
                        .map(|span| span.0)
                        .chain(line.span_ids.is_empty().then_some(line.start.to_le_bytes()));
                    let places: Vec<_> =
                        spans.map(|span| [&[field as u8][..], &span, &call_id].concat()).collect();
                    Some(Field::Hidden(self.commit(&places, text.as_bytes(), false)?))
                }
            })
        };
        Ok(Call {
            agent: name(Hideable::Agent, line.agent)?,
            approved: line.approved,
            approver: line.approver,
            arguments: line.arguments.map(|arguments| arguments.commitment),
            call_id: name(Hideable::CallId, line.call_id)?,
            definition: None,
            ended_at: Time::from_unix_nanos(line.end),
            error: line.error,
            outcome: line.outcome,
            refusal_ignored: line.refusal_ignored,
            result: line.result,
            seq,
            server: name(Hideable::Server, line.server)?,
            source: line.source,
            started_at: Time::from_unix_nanos(line.start),
            tool: name(Hideable::Tool, line.tool)?,
            span_ids: line.span_ids,
        })
    }

    fn service(&mut self, service: &str) -> Result<Field<CompactString>> {
        match as_name(service.as_bytes()).filter(|_| !self.fields.contains(&Hideable::Service)) {
            Some(name) => Ok(Field::Clear(name.into())),
            None => self.commit(&[b"service"], service.as_bytes(), false).map(Field::Hidden),
        }
    }

    fn list(&mut self, place: &[u8], list: &ToolList) -> Result<Field<ToolList>> {
        if !self.fields.contains(&Hideable::Tool) {
            return Ok(Field::Clear(list.clone()));
        }
        let mut text = Vec::new();
        write_canonical(list, &mut text);
        self.commit(&[place], &text, true).map(Field::Hidden)
    }

    /// The commitment to `text` at any of `places`, or a new one at the first.
    fn commit(&mut self, places: &[impl AsRef<[u8]>], text: &[u8], is_json: bool) -> Result<Commitment> {
        let key = self.committer.key;
        let mut ids =
            places.iter().map(|place| key.tag(&[b"\0hidden", place.as_ref(), text].concat()).0.cast_signed());
        if let Some(commitment) = ids.clone().find_map(|id| self.earlier.get(&id).or(self.made.get(&id))) {
            return Ok(*commitment);
        }
        let commitment = self.committer.text(text, is_json)?;
        self.made.extend(ids.next().map(|id| (id, commitment)));
        Ok(commitment)
    }
}

impl Listing<'_> {
    fn has(&self, tool: &Name) -> bool {
        let hidden = match &tool.shown {
            Shown::Clear(name) => return self.list.contains(name),
            Shown::Hidden(hidden) => hidden,
            Shown::Masked(_) | Shown::NotKept => return false,
        };
        let tag = |entry: &str| {
            let tag = |text: &str| self.key.tag(text.as_bytes());
            entry
                .strip_suffix('*')
                .map_or_else(|| Entry::Name(tag(entry)), |prefix| Entry::Prefix(tag(prefix)))
        };
        let tags = self.tags.get_or_init(|| self.list.entries().map(tag).collect());
        tags.contains(&Entry::Name(tool.tag))
            || hidden.prefixes.iter().any(|&prefix| tags.contains(&Entry::Prefix(prefix)))
    }
}

/// A manifest's text, in the chunks in which it is stored.
struct Text {
    chunks: Vec<Vec<u8>>,
    /// The Merkle root of each chunk's calls.
    roots: Vec<Hash>,
    /// The hash of all chunks together.
    sha256: Hash,
}

fn write_lines(header: &Header, calls: &[Call]) -> Text {
    let (mut chunks, mut roots, mut whole) = (Vec::new(), Vec::new(), Sha256::new());
    for calls in calls.chunks(CHUNK_CALLS).chain(calls.is_empty().then_some(calls)) {
        let mut text = Vec::with_capacity(640 + 560 * calls.len());
        if chunks.is_empty() {
            write_canonical(header, &mut text);
            text.push(b'\n');
        }
        let mut write = |call| {
            let start = text.len();
            write_canonical(call, &mut text);
            let leaf = merkle::leaf(&text[start..]);
            text.push(b'\n');
            leaf
        };
        roots.push(merkle::root(&calls.iter().map(&mut write).collect::<Vec<_>>()));
        whole.update(&text);
        chunks.push(text);
    }
    Text { chunks, roots, sha256: Hash(whole.finalize().into()) }
}
