//! A run's spans with their ancestry. Any depth and any cycle take linear time.

use foldhash::HashMap;

use crate::capture::facts::{Execution, Name, Observation, Parent, Span};
use crate::evidence::{Root, SpanId};

pub(super) struct Tree<'f> {
    /// By start time, then id.
    pub(super) nodes: Vec<Node<'f>>,
    places: HashMap<SpanId, usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Node<'f> {
    pub(super) id: SpanId,
    pub(super) span: &'f Span,
    pub(super) top: Top,
    /// The span's own agent, else that of the nearest span above that names one.
    pub(super) agent: Option<&'f Name>,
    /// The nearest tool span above, unless an agent's span comes first.
    pub(super) outer: Option<usize>,
}

/// Where a span's chain of parents ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Top {
    Local,
    Remote,
    Missing,
}

impl<'f> Tree<'f> {
    pub(super) fn new(spans: &'f [(SpanId, Span)]) -> Self {
        let unplaced = |(id, span): &'f (SpanId, Span)| Node {
            id: *id,
            span,
            top: Top::Missing,
            agent: None,
            outer: None,
        };
        let mut nodes: Vec<_> = spans.iter().map(unplaced).collect();
        nodes.sort_unstable_by_key(|node| (node.span.start, node.id));
        let places = nodes.iter().enumerate().map(|(place, node)| (node.id, place)).collect();
        let mut tree = Self { nodes, places };

        let mut seen = vec![false; spans.len()];
        let mut chain = Vec::new();
        for first in 0..spans.len() {
            let mut above = Some(first);
            while let Some(place) = above.filter(|&place| !seen[place]) {
                seen[place] = true;
                chain.push(place);
                above = tree.parent(place);
            }
            // A cycle is cut where it closes.
            above = above.filter(|place| !chain.contains(place));
            while let Some(place) = chain.pop() {
                tree.inherit(place, above);
                above = Some(place);
            }
        }
        tree
    }

    pub(super) fn find(&self, id: SpanId) -> Option<usize> {
        self.places.get(&id).copied()
    }

    /// The earliest span without a parent, else the earliest whose remote parent did not arrive.
    pub(super) fn root(&self) -> (Root, Option<&Node<'f>>) {
        let is_remote =
            |node: &&Node| matches!(node.span.parent, Parent::Remote(parent) if self.find(parent).is_none());
        if let Some(node) = self.nodes.iter().find(|node| node.span.parent == Parent::None) {
            return (Root::Local, Some(node));
        }
        self.nodes.iter().find(is_remote).map_or((Root::Missing, None), |node| (Root::Remote, Some(node)))
    }

    fn parent(&self, place: usize) -> Option<usize> {
        match self.nodes[place].span.parent {
            Parent::None => None,
            Parent::Local(parent) | Parent::Remote(parent) => self.find(parent),
        }
    }

    fn inherit(&mut self, place: usize, parent: Option<usize>) {
        let mut node = self.nodes[place];
        node.agent = node.observation().and_then(|observation| observation.agent.as_ref());
        match parent.map(|parent| (parent, &self.nodes[parent])) {
            None => {
                node.top = match node.span.parent {
                    Parent::None => Top::Local,
                    Parent::Remote(parent) if self.find(parent).is_none() => Top::Remote,
                    _ => Top::Missing,
                };
            }
            Some((parent_place, parent)) => {
                node.top = parent.top;
                node.agent = node.agent.or(parent.agent);
                node.outer = match parent.observation() {
                    Some(observation) if observation.execution.is_some() => Some(parent_place),
                    Some(observation) if observation.is_agent => None,
                    _ => parent.outer,
                };
            }
        }
        self.nodes[place] = node;
    }
}

impl<'f> Node<'f> {
    pub(super) fn observation(&self) -> Option<&'f Observation> {
        self.span.observation.as_deref()
    }

    pub(super) fn execution(&self) -> Option<&'f Execution> {
        self.observation()?.execution.as_ref()
    }
}
