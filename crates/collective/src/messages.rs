//! The `messages` lowering: every transfer with its true dependencies.
//!
//! The graph has a node for each role that a member plays and an edge for each connection. Steps are
//! never written out: a node fires again and again, and each firing sends one message on each of its edges.

use windtunnel_base::{Diagnostic, IdVec, Result, id_type};
use windtunnel_machine::SwitchTree;

use crate::Decision;
use crate::schedule::{Direction, Pattern, Region, Schedule, Span, Strand};

/// Each takes some 200 bytes by the time that it has a path and a message on it.
const MAX_EDGES: usize = 1 << 23;

id_type! {
    /// Index of a node within its message graph.
    pub NodeId
}
id_type! {
    /// Index of an edge within its message graph.
    pub EdgeId
}

/// A node starts when its member has arrived and its gates have finished. It has finished when it
/// has made all its firings and received all its messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    /// A position in the group.
    pub member: u32,
    pub firings: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    pub from: NodeId,
    pub to: NodeId,
    /// Firing k of `to`, counted from 0, needs k + 1 - `lag` messages from this edge.
    pub lag: u32,
    /// The share of the buffer in one message.
    pub share: f64,
    /// Whether the receiver adds the message to its own data.
    pub reduces: bool,
    /// Edges of one wave are busy at the same time.
    pub wave: u32,
    /// The first edge of its connection, often itself. A connection's messages drain in the order
    /// of their sending, which gates must fix if it has several edges.
    pub connection: EdgeId,
    pub carrier: Carrier,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Carrier {
    Message,
    /// It takes no time, and only holds one node behind another.
    Signal,
    /// A whole pass through one of the graph's `trees`.
    Switches(u32),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MessageGraph {
    pub nodes: IdVec<NodeId, Node>,
    pub edges: IdVec<EdgeId, Edge>,
    /// The second node, of the same member, starts only when the first has finished.
    pub gates: Vec<(NodeId, NodeId)>,
    /// Whether a node has finished only once its own messages have arrived too.
    pub awaits_deliveries: bool,
    /// Their devices are positions in the group.
    pub trees: Vec<SwitchTree>,
}

/// The data in one message: `blocks` of `region`, in the strand's direction of the moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cargo {
    pub region: Region,
    pub blocks: Span,
    pub is_inward: bool,
}

impl MessageGraph {
    pub fn new(schedule: &Schedule, decision: &Decision) -> Result<Self> {
        let mut builder = Builder::new(schedule, None);
        let is_staged = schedule.phases.len() > 1 || decision.pieces > 1;
        builder.graph.awaits_deliveries = is_staged;
        // Each member's last node of each phase, for the piece before this one.
        let mut previous_piece = vec![Vec::new(); schedule.phases.len()];
        for _ in 0..decision.pieces {
            let mut previous = vec![None; schedule.size as usize];
            for (phase, ahead) in schedule.phases.iter().zip(&mut previous_piece) {
                let first = builder.graph.nodes.len() as u32;
                builder.phase(phase, 1.0 / f64::from(decision.pieces), decision.tree_chunks)?;
                let ends = if is_staged { builder.gate(first, [&previous, ahead]) } else { break };
                // A tree that goes there and back takes the next piece while the last is still on its way.
                if !phase
                    .iter()
                    .all(|strand| matches!((&strand.pattern, strand.direction), (Pattern::Tree(_), Direction::Both)))
                {
                    ahead.clone_from(&ends);
                }
                previous.iter_mut().zip(ends).for_each(|(previous, end)| *previous = end.or(*previous));
            }
        }
        Ok(builder.graph)
    }
}

pub(crate) struct Builder<'a> {
    schedule: &'a Schedule,
    pub graph: MessageGraph,
    /// For the checker: the cargo of each firing of each edge.
    pub cargoes: Option<Vec<Vec<Cargo>>>,
    first_wave: u32,
    waves: u32,
    scale: f64,
}

impl<'a> Builder<'a> {
    pub fn new(schedule: &'a Schedule, cargoes: Option<Vec<Vec<Cargo>>>) -> Self {
        Self { schedule, graph: MessageGraph::default(), cargoes, first_wave: 0, waves: 0, scale: 1.0 }
    }

    /// Holds the nodes from `first` on behind their members' `earlier` nodes, and returns for each
    /// member a node that finishes when all of these have.
    fn gate(&mut self, first: u32, earlier: [&[Option<NodeId>]; 2]) -> Vec<Option<NodeId>> {
        let graph = &mut self.graph;
        let mut ends = vec![None; self.schedule.size as usize];
        for node in (first..graph.nodes.len() as u32).map(NodeId) {
            let member = graph.nodes[node].member;
            let before = earlier.iter().filter_map(|nodes| *nodes.get(member as usize)?);
            graph.gates.extend(before.map(|before| (before, node)));
            let end = *ends[member as usize].get_or_insert_with(|| graph.nodes.push(Node { member, firings: 0 }));
            graph.gates.push((node, end));
        }
        ends
    }

    pub fn phase(&mut self, strands: &[Strand], scale: f64, tree_chunks: u32) -> Result<()> {
        (self.first_wave, self.scale) = (self.waves, scale);
        for strand in strands {
            let n = strand.members.len();
            let edges = match &strand.pattern {
                Pattern::Direct => n * n,
                Pattern::Ring(rings) => n * rings.lanes as usize,
                _ => n,
            };
            if self.graph.edges.len() + edges > MAX_EDGES {
                let message =
                    format!("as messages, this {} has more than {MAX_EDGES} connections", self.schedule.kind.name());
                return Err(Diagnostic::new(message).with_help("use --lowering phases"));
            }
            self.strand(strand, tree_chunks);
        }
        Ok(())
    }

    /// A node for each member of the strand, in its order; returns the first.
    fn nodes(&mut self, strand: &Strand, firings: &dyn Fn(u32) -> u32) -> impl Fn(u32) -> NodeId + use<> {
        let first = self.graph.nodes.len() as u32;
        (0..)
            .zip(strand.members.iter())
            .for_each(|(index, &member)| _ = self.graph.nodes.push(Node { member, firings: firings(index) }));
        move |index| NodeId(first + index)
    }

    fn edge(&mut self, ends: [NodeId; 2], lag: u32, share: f64, depth: u32, cargo: impl Fn(u32) -> Cargo) {
        let (reduces, wave) = (self.schedule.reduces() && cargo(0).is_inward, self.first_wave + depth);
        self.waves = self.waves.max(wave + 1);
        let connection = EdgeId(self.graph.edges.len() as u32);
        self.graph.edges.push(Edge {
            from: ends[0],
            to: ends[1],
            lag,
            share: share * self.scale,
            reduces,
            wave,
            connection,
            carrier: Carrier::Message,
        });
        if let Some(cargoes) = &mut self.cargoes {
            cargoes.push((0..self.graph.nodes[ends[0]].firings).map(cargo).collect());
        }
    }

    fn strand(&mut self, strand: &Strand, tree_chunks: u32) {
        let (n, region, is_inward) =
            (strand.members.len() as u32, strand.region, strand.direction == Direction::Inward);
        let part = |index: u32| Span::parts(index as usize, 1, n as usize);
        let part_share = strand.volume() / f64::from(n);
        match &strand.pattern {
            Pattern::Ring(rings) => (0..rings.lanes).for_each(|lane| {
                let (order, node) = (rings.lane(lane), self.nodes(strand, &|_| strand.ring_steps()));
                let region = region.lane(lane as usize, rings.lanes as usize);
                for place in 0..n {
                    let ends = [place, (place + 1) % n].map(|place| node(order[place as usize]));
                    self.edge(ends, 1, part_share / f64::from(rings.lanes), 0, |step| {
                        // A part starts its way in just after its owner, and its way out at its owner.
                        let behind = step + u32::from(strand.direction != Direction::Outward);
                        let blocks = part(order[((place + n - behind % n) % n) as usize]);
                        Cargo { region, blocks, is_inward: strand.direction != Direction::Outward && step < n - 1 }
                    });
                }
            }),
            Pattern::Line => [false, true].into_iter().for_each(|mirrored| {
                let at = move |place: u32| if mirrored { n - 1 - place } else { place };
                let onward = |place: u32| {
                    if place == n - 1 {
                        0
                    } else if is_inward {
                        n - 1 - place
                    } else {
                        place + 1
                    }
                };
                let node = self.nodes(strand, &|index| onward(at(index)));
                for place in 0..n - 1 {
                    self.edge([node(at(place)), node(at(place + 1))], u32::from(!is_inward), part_share, 0, |step| {
                        Cargo {
                            region,
                            blocks: part(at(if is_inward { n - 1 - step } else { place - step })),
                            is_inward,
                        }
                    });
                }
            }),
            Pattern::Direct => {
                let pairs = (0..n).flat_map(|from| (0..n).filter(move |&to| to != from).map(move |to| (from, to)));
                self.step(strand, pairs.map(|(from, to)| (from, to, part(from), part_share)));
            }
            Pattern::Step(moves) => {
                self.step(
                    strand,
                    moves.iter().map(|step| (step.from, step.to, step.blocks, step.size * strand.volume())),
                );
            }
            Pattern::Tree(edges) => self.tree(strand, edges, tree_chunks),
            &Pattern::Switch { level, rooted } => self.switches(strand, level, rooted),
        }
    }

    /// The pass starts when all members are there, and ends for all together.
    fn switches(&mut self, strand: &Strand, level: usize, rooted: bool) {
        let (before, after) = (self.nodes(strand, &|_| 1), self.nodes(strand, &|_| 0));
        let [start, end] = [(); 2].map(|()| self.graph.nodes.push(Node { member: strand.members[0], firings: 1 }));
        let pass = (start, end, strand.volume() * self.scale, Carrier::Switches(self.graph.trees.len() as u32));
        self.graph.trees.push(strand.switch_tree(level, rooted, strand.members.to_vec()));
        self.waves = self.waves.max(self.first_wave + 1);
        let signals = (0..strand.members.len() as u32).flat_map(|index| [(before(index), start), (end, after(index))]);
        for (from, to, share, carrier) in signals.map(|(from, to)| (from, to, 0.0, Carrier::Signal)).chain([pass]) {
            let (wave, connection) = (self.first_wave, EdgeId(self.graph.edges.len() as u32));
            self.graph.edges.push(Edge { from, to, lag: 0, share, reduces: false, wave, connection, carrier });
        }
    }

    fn step(&mut self, strand: &Strand, moves: impl Iterator<Item = (u32, u32, Span, f64)>) {
        let (sender, receiver) = (self.nodes(strand, &|_| 1), self.nodes(strand, &|_| 0));
        let (region, is_inward) = (strand.region, strand.direction == Direction::Inward);
        for (from, to, blocks, share) in moves {
            let (from, to) = if is_inward { (to, from) } else { (from, to) };
            self.edge([sender(from), receiver(to)], 0, share, 0, |_| Cargo { region, blocks, is_inward });
        }
    }

    fn tree(&mut self, strand: &Strand, edges: &[(u32, u32)], chunks: u32) {
        let (region, share) = (strand.region, strand.volume() / f64::from(chunks));
        let cargo = |is_inward| {
            move |chunk: u32| Cargo { region, blocks: Span::parts(chunk as usize, 1, chunks as usize), is_inward }
        };
        let inward = (strand.direction != Direction::Outward).then(|| self.nodes(strand, &|_| chunks));
        let outward = (strand.direction != Direction::Inward).then(|| self.nodes(strand, &|_| chunks));
        let (root, hops) = tree_hops(strand, edges);
        for TreeHop { from, to, depth, is_inward } in hops {
            let Some(node) = (if is_inward { &inward } else { &outward }) else { continue };
            // Chunks keep every level of the tree busy at once.
            self.edge([node(from), node(to)], 0, share, if chunks == 1 { depth } else { 0 }, cargo(is_inward));
        }
        if let (Some(inward), Some(outward)) = (inward, outward) {
            self.edge([inward(root), outward(root)], 0, share, 0, cargo(false));
        }
    }
}

pub(crate) struct TreeHop {
    pub from: u32,
    pub to: u32,
    /// The hops that must precede this one.
    pub depth: u32,
    pub is_inward: bool,
}

/// The root of a tree, and its messages in the strand's direction.
pub(crate) fn tree_hops(strand: &Strand, edges: &[(u32, u32)]) -> (u32, Vec<TreeHop>) {
    let n = strand.members.len();
    let (mut parents, mut children) = (vec![None; n], vec![0u32; n]);
    for &(parent, child) in edges {
        parents[child as usize] = Some(parent);
        children[parent as usize] += 1;
    }
    // Leaves first; a node follows once all its children stand before it.
    let mut order: Vec<u32> = (0..n as u32).filter(|&node| children[node as usize] == 0).collect();
    let (mut heights, mut hops, mut next) = (vec![0; n], Vec::new(), 0);
    while let Some((node, parent)) = order.get(next).and_then(|&node| Some((node, parents[node as usize]?))) {
        next += 1;
        if strand.direction != Direction::Outward {
            hops.push(TreeHop { from: node, to: parent, depth: heights[node as usize], is_inward: true });
            heights[parent as usize] = heights[parent as usize].max(heights[node as usize] + 1);
        }
        children[parent as usize] -= 1;
        order.extend((children[parent as usize] == 0).then_some(parent));
    }
    for &node in order.iter().rev().filter(|_| strand.direction != Direction::Inward) {
        let Some(parent) = parents[node as usize] else { continue };
        hops.push(TreeHop { from: parent, to: node, depth: heights[parent as usize], is_inward: false });
        heights[node as usize] = heights[parent as usize] + 1;
    }
    (order[n - 1], hops)
}
