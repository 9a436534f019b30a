//! A run's spans with their ancestry. Any depth and any cycle take linear time.

use foldhash::HashMap;

use super::names::is_same;
use crate::capture::facts::{Execution, Name, Observation, Parent, Span};
use crate::evidence::{Commitment, Root, SpanId};

/// An index into [`Tree::nodes`].
pub(super) type Place = usize;

pub(super) struct Tree<'f> {
    /// By start time, then id.
    pub(super) nodes: Vec<Node<'f>>,
    /// Every place, each after that of its parent.
    pub(super) parents_first: Vec<Place>,
    /// Whether several nodes have one span id.
    pub(super) has_conflicts: bool,
    places: HashMap<SpanId, Place>,
}

#[derive(Clone, Copy)]
pub(super) struct Node<'f> {
    pub(super) id: SpanId,
    pub(super) span: &'f Span,
    pub(super) parent: Option<Place>,
    pub(super) top: Top,
    /// The span's own agent, else that of the nearest span above that names one.
    pub(super) agent: Option<&'f Name>,
    /// The nearest tool span above, unless an agent's span comes first.
    pub(super) outer: Option<Place>,
    /// The span of the agent that it is part of, which can be itself.
    pub(super) scope: Option<Place>,
    /// The nearest span above that has a model's reply, unless a tool's or an agent's span comes first.
    pub(super) model_above: Option<Place>,
    /// The nearest span above that looks like a tool's but cannot be read, unless a tool span comes first.
    pub(super) unread_above: Option<Place>,
    /// Who the span, or the nearest one above that names anyone, says decided.
    pub(super) approver: Option<&'f Commitment>,
}

/// Where a span's chain of parents ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Top {
    Local,
    Remote,
    Missing,
}

impl<'f> Tree<'f> {
    pub(super) fn new(spans: Vec<(SpanId, &'f Span)>) -> Self {
        let unplaced = |(id, span)| Node {
            id,
            span,
            parent: None,
            top: Top::Missing,
            agent: None,
            outer: None,
            scope: None,
            model_above: None,
            unread_above: None,
            approver: None,
        };
        let mut nodes: Vec<_> = spans.into_iter().map(unplaced).collect();
        nodes.sort_by_key(|node| (node.span.start, node.id));
        let places: HashMap<_, _> =
            nodes.iter().enumerate().rev().map(|(place, node)| (node.id, place)).collect();
        let count = nodes.len();
        let mut tree = Self {
            nodes,
            parents_first: Vec::with_capacity(count),
            has_conflicts: places.len() < count,
            places,
        };

        let mut seen = vec![false; count];
        let mut chain = Vec::new();
        for first in 0..count {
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

    pub(super) fn find(&self, id: SpanId) -> Option<Place> {
        self.places.get(&id).copied()
    }

    pub(super) fn at(&self, place: Option<Place>) -> Option<(Place, &Node<'f>)> {
        place.map(|place| (place, &self.nodes[place]))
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

    fn parent(&self, place: Place) -> Option<Place> {
        match self.nodes[place].span.parent {
            Parent::None => None,
            Parent::Local(parent) | Parent::Remote(parent) => self.find(parent),
        }
    }

    fn inherit(&mut self, place: Place, parent: Option<Place>) {
        let mut node = Node { parent, ..self.nodes[place] };
        let own = node.observation();
        let (own_agent, is_agent) =
            (own.and_then(|own| own.agent.as_ref()), own.is_some_and(|own| own.is_agent));
        (node.agent, node.scope, node.approver) =
            (own_agent, is_agent.then_some(place), own.and_then(|own| own.approver.as_ref()));
        node.top = match node.span.parent {
            Parent::None => Top::Local,
            Parent::Remote(parent) if self.find(parent).is_none() => Top::Remote,
            _ => Top::Missing,
        };
        if let Some((parent_place, parent)) = self.at(parent) {
            let above = parent.observation();
            let is = |test: fn(&Observation) -> bool| above.is_some_and(test);
            let (under_tool, under_agent) =
                (is(|above| above.execution.is_some()), is(|above| above.is_agent));
            // The parent itself, or else what the parent has, unless the search `stops` at the parent.
            let nearest = |is_parent: bool, stops: bool, inherited: Option<Place>| {
                if is_parent { Some(parent_place) } else { inherited.filter(|_| !stops) }
            };
            node.top = parent.top;
            node.agent = own_agent.or(parent.agent);
            // Whoever approved a call did not thereby approve the calls that it makes.
            node.approver = node.approver.or(parent.approver.filter(|_| !under_tool));
            node.outer = nearest(under_tool, under_agent, parent.outer);
            node.model_above = nearest(
                !under_agent && is(|above| above.reply.is_some()),
                under_tool || under_agent,
                parent.model_above,
            );
            node.unread_above =
                nearest(is(|above| above.unread_tool.is_some()), under_tool, parent.unread_above);
            // Some emitters mark every step of an agent as an agent's span, under the same name.
            let is_step = node.outer.is_none()
                && is_same(own_agent, parent.agent)
                && parent.scope.is_some_and(|scope| is_same(own_agent, self.nodes[scope].agent));
            if !is_agent || is_step {
                node.scope = parent.scope;
            }
        }
        self.nodes[place] = node;
        self.parents_first.push(place);
    }
}

impl<'f> Node<'f> {
    pub(super) fn observation(&self) -> Option<&'f Observation> {
        self.span.observation.as_deref()
    }

    pub(super) fn execution(&self) -> Option<&'f Execution> {
        self.span.execution()
    }
}
