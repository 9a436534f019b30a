//! Matches what a model asked for with the calls that were recorded.

use foldhash::{HashMap, HashSet};

use super::Line;
use super::names::{self, contents_differ};
use super::tree::{Place, Tree};
use crate::capture::facts::{Hosted, Log, Purpose, Request, Shown};
use crate::evidence::{BlindSpot, Outcome, Source};
use crate::vault::Tag;

/// How many lines with one call id are compared with a request. It bounds the time for a large run.
const MAX_COMPARED: usize = 64;

/// A request, with the span that reports it most closely.
#[derive(Clone, Copy)]
pub(super) struct Asked<'f> {
    pub(super) request: &'f Request,
    /// When the model was asked, and when it had answered.
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) node: Option<Place>,
    /// Its position in the model's output.
    position: u32,
}

/// Each request once, in the order of asking.
///
/// A model's span, the spans around it and its log records all repeat the same output, so equal requests count
/// again only where their spans do not overlap. If `are_turns_whole`, an agent's span adds only requests with an id.
pub(super) fn distinct<'f>(tree: &Tree<'f>, logs: &[&'f Log], are_turns_whole: bool) -> Vec<Asked<'f>> {
    let of_spans =
        tree.nodes.iter().enumerate().filter_map(|(place, node)| Some((node.observation()?, Some(place), 0)));
    let of_logs =
        logs.iter().map(|log| (&*log.observation, log.span.and_then(|span| tree.find(span)), log.time));
    let identity = |request: &Request| (request.tool.tag, request.call_id.as_ref().map(|id| id.tag));

    let (mut reports, mut of_one) = (Vec::new(), Vec::new());
    let mut output_ids = HashSet::default();
    for (observation, node, time) in of_spans.chain(of_logs) {
        output_ids.extend(observation.output_call_ids.iter().copied());
        let (start, end) =
            node.map_or((0, time), |place| (tree.nodes[place].span.start, tree.nodes[place].span.end));
        let adds =
            |request: &Request| request.call_id.is_some() || !(observation.is_agent && are_turns_whole);
        of_one.clear();
        of_one.extend(
            (0..)
                .zip(&observation.requests)
                .filter(|(_, request)| adds(request))
                .map(|(position, request)| Asked { request, start, end, node, position }),
        );
        of_one.sort_by_key(|asked| identity(asked.request));
        for equal in of_one.chunk_by(|a, b| identity(a.request) == identity(b.request)) {
            reports.extend(
                equal.iter().enumerate().map(|(nth, &asked)| ((identity(asked.request), nth), asked)),
            );
        }
    }
    // The report that ends first is the innermost. An agent's span comes last even if its clock makes it end early.
    let is_agents = |asked: Asked| {
        tree.at(asked.node)
            .is_some_and(|(_, node)| node.observation().is_some_and(|observation| observation.is_agent))
    };
    reports.sort_by_key(|&(identity, asked)| {
        (identity, is_agents(asked), asked.end, std::cmp::Reverse(asked.start))
    });
    reports.dedup_by(|(later_identity, later), (identity, kept)| {
        let is_repeat = later_identity == identity && later.start <= kept.end;
        if is_repeat && detail(later.request) > detail(kept.request) {
            kept.request = later.request;
        }
        is_repeat
    });

    let is_output = |request: &Request| {
        request.purpose == Purpose::Output
            || request.call_id.as_ref().is_some_and(|id| output_ids.contains(&id.tag))
    };
    let mut asked: Vec<_> =
        reports.into_iter().map(|(_, asked)| asked).filter(|asked| !is_output(asked.request)).collect();
    asked.sort_by_key(|asked| (asked.start, asked.position));
    asked
}

/// Gives each request the line that answers it, adds a line for each hosted call, and returns the other requests.
pub(super) fn answer<'f>(
    tree: &Tree<'f>,
    mut asked: Vec<Asked<'f>>,
    lines: &mut Vec<Line<'f>>,
) -> Vec<Asked<'f>> {
    if asked.is_empty() {
        return asked;
    }
    answer_by_id(&mut asked, lines);
    let (hosted, mut asked): (Vec<_>, Vec<_>) =
        asked.into_iter().partition(|asked| asked.request.hosted.is_some());
    answer_by_name(&mut asked, lines);
    answer_by_prefixed_name(&mut asked, lines);
    // A provider asks for approval in one reply, and reports the call under another id in a later one.
    let approved: HashSet<_> =
        hosted.iter().filter_map(|asked| asked.request.hosted.as_ref()?.approval_id).collect();
    asked.retain(|asked| asked.request.call_id.as_ref().is_none_or(|id| !approved.contains(&id.tag)));
    lines.extend(
        hosted
            .into_iter()
            .filter_map(|asked| Some(asked.hosted_line(tree, asked.request.hosted.as_deref()?))),
    );
    asked
}

impl<'f> Asked<'f> {
    /// A line for a request of which there is no tool span.
    pub(super) fn line(self, tree: &Tree<'f>, outcome: Outcome) -> Line<'f> {
        let request = self.request;
        Line {
            tool: Some(&request.tool).filter(|tool| !matches!(tool.shown, Shown::NotKept)),
            call_id: request.call_id.as_ref().filter(|id| !matches!(id.shown, Shown::NotKept)),
            outcome,
            source: Source::Message,
            arguments: request.arguments,
            request: Some(request),
            position: self.position,
            ..Line::reported_by(tree.at(self.node), self.end)
        }
    }

    /// The provider ran the tool at some time during the turn.
    fn hosted_line(self, tree: &Tree<'f>, hosted: &'f Hosted) -> Line<'f> {
        // A report without a tool's name may be of a server that was only asked which tools it has.
        let outcome =
            if matches!(self.request.tool.shown, Shown::NotKept) { Outcome::Unknown } else { hosted.outcome };
        Line {
            server: hosted.server.as_ref(),
            start: if self.node.is_some() { self.start } else { self.end },
            source: Source::Provider,
            recalled_id: hosted.approval_id,
            result: hosted.result,
            error: hosted.error,
            // With content off, a report of a failure looks like any other report.
            blind_spots: Vec::from_iter(
                (hosted.result.is_none() && self.request.arguments.is_none()).then_some(BlindSpot::Failures),
            ),
            ..self.line(tree, outcome)
        }
    }
}

impl<'f> Line<'f> {
    /// Notes that this call is the one that the model asked for.
    pub(super) fn take_request(&mut self, Asked { request, start, .. }: Asked<'f>) {
        (self.request, self.precedes_request) = (Some(request), self.start < start);
        if !matches!(request.tool.shown, Shown::NotKept) && !names::is_same(self.tool, Some(&request.tool)) {
            self.tool = Some(&request.tool);
        }
        // What did not run commits to what was asked for.
        let is_stopped = self.is_open() || self.outcome == Outcome::Denied;
        if is_stopped && (self.arguments.is_none() || contents_differ(self.arguments, request.arguments)) {
            self.arguments = request.arguments;
        }
    }
}

/// How much one report of a request says, compared with another report of the same.
fn detail(request: &Request) -> impl Ord {
    (request.hosted.as_ref().map(|hosted| hosted.outcome != Outcome::Unknown), request.arguments.is_some())
}

fn answer_by_id<'f>(asked: &mut Vec<Asked<'f>>, lines: &mut [Line<'f>]) {
    let mut by_id: Vec<(Tag, usize)> =
        lines.iter().enumerate().filter_map(|(index, line)| Some((line.call_id?.tag, index))).collect();
    by_id.sort_unstable();
    // At the first entry of each id, how many of that id's lines are known to be taken.
    let mut taken = vec![0; by_id.len() + 1];
    asked.retain(|&asked @ Asked { request, .. }| {
        let Some(id) = &request.call_id else { return true };
        let first = by_id.partition_point(|&(other, _)| other < id.tag);
        let with_id = |skipped: usize| {
            by_id[first + skipped..]
                .iter()
                .take_while(|&&(other, _)| other == id.tag)
                .map(|&(_, index)| index)
        };
        taken[first] += with_id(taken[first]).take_while(|&index| lines[index].request.is_some()).count();
        let is_of_tool = |line: &Line| {
            matches!(request.tool.shown, Shown::NotKept)
                || line.tool.is_none_or(|tool| names::can_answer(tool, &request.tool))
        };
        let found = with_id(taken[first])
            .take(MAX_COMPARED)
            .find(|&index| lines[index].request.is_none() && is_of_tool(&lines[index]));
        found.inspect(|&index| lines[index].take_request(asked)).is_none()
    });
}

/// The lines that a request can be matched with by name.
#[derive(PartialEq, Eq, Hash)]
struct Group {
    tool: Tag,
    has_id: bool,
}

/// A line with another call id answers another request, and so does a call that ended before the model was asked.
fn answer_by_name<'f>(asked: &mut Vec<Asked<'f>>, lines: &mut [Line<'f>]) {
    if asked.is_empty() {
        return;
    }
    // The indexes of the lines that are left, in the order of their ends.
    let mut unused: HashMap<Group, Vec<usize>> = HashMap::default();
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.request.is_none()) {
        if let Some(tool) = line.tool {
            unused.entry(Group { tool: tool.tag, has_id: line.call_id.is_some() }).or_default().push(index);
        }
    }
    unused.values_mut().for_each(|indexes| indexes.sort_by_key(|&index| lines[index].end));
    // The last request takes the last call, so that an early request cannot take a later one's call.
    asked.reverse();
    asked.retain(|&asked @ Asked { request, start, .. }| {
        let mut take = |has_id| {
            let indexes = unused.get_mut(&Group { tool: request.tool.tag, has_id })?;
            let in_time =
                indexes.iter().rev().take(MAX_COMPARED).take_while(|&&index| lines[index].end >= start);
            let has_arguments = |index: usize| !contents_differ(lines[index].arguments, request.arguments);
            // Parallel calls of one tool are told apart by their arguments.
            let from_end =
                in_time.enumerate().min_by_key(|&(from_end, &index)| (!has_arguments(index), from_end))?.0;
            Some(indexes.remove(indexes.len() - 1 - from_end))
        };
        let found = request.call_id.is_none().then(|| take(true)).flatten().or_else(|| take(false));
        found.inspect(|&index| lines[index].take_request(asked)).is_none()
    });
    asked.reverse();
}

/// An MCP span has no call id, and lacks the prefix that a framework gives the tool, as in `mcp__shop__lookup`.
fn answer_by_prefixed_name<'f>(asked: &mut Vec<Asked<'f>>, lines: &mut [Line<'f>]) {
    let mut unused: Vec<_> = lines
        .iter_mut()
        .filter(|line| line.request.is_none() && line.call_id.is_none())
        .take(MAX_COMPARED)
        .collect();
    asked.retain(|&asked| {
        let fits = |line: &&mut Line| {
            line.end >= asked.start
                && line.tool.is_some_and(|tool| names::is_in_namespace(&asked.request.tool, tool))
        };
        unused.iter().position(fits).map(|index| unused.remove(index).take_request(asked)).is_none()
    });
}
