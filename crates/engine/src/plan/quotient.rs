//! Builds what is simulated from one member of each class.
//!
//! A class of links becomes one link. A path stands for all the flows of its class, so it loads a
//! link class by (flows × crossings) / links.

use rustc_hash::FxHashMap;
use windtunnel_base::{Id, IdVec};
use windtunnel_collective::{Costs, Edge, EdgeId, MessageGraph, Node, NodeId, Routed};
use windtunnel_machine::{Cluster, Link};
use windtunnel_network::{LinkId, PathId, Paths};
use windtunnel_runtime::{Party, Script};

use super::lower::WiredGraph;
use super::symmetry::Partition;

pub struct Quotient<'a> {
    cluster: &'a Cluster,
    partition: &'a Partition,
    pub paths: Paths,
    /// The network's link for each colour, and its load in the path that is being built.
    links: Vec<Option<LinkId>>,
    weights: IdVec<LinkId, f64>,
    loaded: Vec<LinkId>,
}

impl<'a> Quotient<'a> {
    pub fn new(cluster: &'a Cluster, partition: &'a Partition) -> Self {
        Self {
            cluster,
            partition,
            paths: Paths::default(),
            links: Vec::new(),
            weights: IdVec::default(),
            loaded: Vec::new(),
        }
    }

    fn add_loads(&mut self, loads: &[(Link, f64)], flows: f64, costs: Costs) {
        for &(link, weight) in loads {
            let (colour, links) = self.partition.link(link);
            self.links.resize(self.links.len().max(colour as usize + 1), None);
            let id = *self.links[colour as usize].get_or_insert_with(|| {
                self.weights.push(0.0);
                self.paths.add_link(self.cluster.bandwidth(link))
            });
            self.loaded.extend((self.weights[id] == 0.0 && weight > 0.0).then_some(id));
            self.weights[id] += weight * flows / links * costs.overhead(self.cluster.level_of(link));
        }
    }

    fn finish_path(&mut self, solo_rate: f64) -> PathId {
        self.paths
            .add_path(self.loaded.drain(..).map(|link| (link, std::mem::take(&mut self.weights[link]))), solo_rate)
    }

    /// The path of one phase, or of all at once. A stage's own cap gives its rate on an idle machine.
    pub fn phase_path(&mut self, routed: &Routed, phase: Option<usize>, party: &Party, costs: Costs) -> PathId {
        let phases = phase.map_or(&routed.phases[..], |phase| &routed.phases[phase..=phase]);
        phases.iter().for_each(|phase| self.add_loads(&phase.loads, party.size.into(), phase.costs(costs)));
        self.finish_path(f64::INFINITY)
    }

    /// The script of a party's `index`th message graph, and the edge that each of its edges stands for.
    pub fn script(&self, wired: &WiredGraph, index: usize, party: &Party) -> (Script, IdVec<EdgeId, EdgeId>) {
        let (full, mut graph) = (&wired.graph, MessageGraph::default());
        graph.awaits_deliveries = full.awaits_deliveries;
        let colour = |item| self.partition.of_graph(party.communicator, index, item).0;
        let mut known = FxHashMap::default();
        let class_of = |(id, node): (NodeId, &Node)| {
            let member = party.seat_of_position[node.member as usize];
            *known.entry(colour(id.0)).or_insert_with(|| graph.nodes.push(Node { member, ..*node }))
        };
        let nodes: IdVec<NodeId, NodeId> = full.nodes.iter().map(class_of).collect();
        let (mut known, mut originals) = (FxHashMap::default(), IdVec::default());
        let edge_colour = |edge: EdgeId| colour(full.nodes.len() as u32 + edge.0);
        for (id, edge) in full.edges.iter() {
            if *known.entry(edge_colour(id)).or_insert(originals.len()) == originals.len() {
                let connection = EdgeId::new(known[&edge_colour(edge.connection)]);
                graph.edges.push(Edge { from: nodes[edge.from], to: nodes[edge.to], connection, ..*edge });
                originals.push(id);
            }
        }
        graph.gates = full.gates.iter().map(|&(before, after)| (nodes[before], nodes[after])).collect();
        graph.gates.sort_unstable();
        graph.gates.dedup();
        (Script::new(graph, party), originals)
    }

    pub fn edge_path(&mut self, wired: &WiredGraph, index: usize, edge: EdgeId, party: &Party, costs: Costs) -> PathId {
        let (_, flows) =
            self.partition.of_graph(party.communicator, index, (wired.graph.nodes.len() + edge.index()) as u32);
        self.add_loads(wired.loads(edge), flows, costs);
        let (seconds, level) = wired.wires[edge].solo;
        self.finish_path(1.0 / (seconds * costs.overhead(level)))
    }
}
