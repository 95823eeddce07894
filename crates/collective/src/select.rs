//! Picks the algorithm, protocol and chunking of each collective.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use windtunnel_base::{Diagnostic, Result, mix};
use windtunnel_graph::CollectiveKind::{self, *};
use windtunnel_machine::{Cluster, Machine, Protocol, Selection};

use crate::preferences::{MAX_CHUNKS, Wish};
use crate::{ALGORITHMS, Choice, MessageGraph, OwnAlgorithm, Preferences, Routed, Router, Schedule, Site};

/// The most pieces that the library cuts a buffer into by itself to overlap the phases.
const MAX_CHOSEN_PIECES: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decision {
    /// Index of the schedule among the group's [`Candidates`].
    pub candidate: usize,
    pub protocol: Protocol,
    /// The buffer goes through the whole schedule in this many pieces, one behind the other.
    pub pieces: u32,
    /// A tree forwards each piece in this many chunks.
    pub tree_chunks: u32,
}

#[derive(Clone)]
enum Recipe {
    BuiltIn(Choice),
    Own(Arc<OwnAlgorithm>),
}

impl PartialEq for Recipe {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::BuiltIn(a), Self::BuiltIn(b)) => a == b,
            (Self::Own(a), Self::Own(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

struct Entry<'a> {
    kind: CollectiveKind,
    loads: Option<&'a [u32]>,
    recipe: Recipe,
    routed: Routed,
}

/// The schedules that one group has needed so far.
pub struct Candidates<'a> {
    /// Its loads are those of the call at hand.
    pub site: Site<'a>,
    /// The pairs of a permute or a send, as positions.
    pairs: Option<&'a [(u32, u32)]>,
    /// Groups of the same shape get the same decisions, as a library knows no more than that.
    shape: u64,
    entries: Vec<Entry<'a>>,
}

impl<'a> Candidates<'a> {
    pub fn new(site: Site<'a>, pairs: Option<&'a [(u32, u32)]>) -> Self {
        let steps = site.devices.windows(2).map(|pair| {
            let level = if pair[0] == pair[1] { 0 } else { site.cluster.level_between(pair[0], pair[1]) };
            u64::from(pair[1].wrapping_sub(pair[0])) << 8 | level as u64
        });
        Self { site, pairs, shape: steps.fold(pairs.map_or(0, |pairs| pairs.len() as u64), mix), entries: Vec::new() }
    }

    pub fn routed(&self, candidate: usize) -> &Routed {
        &self.entries[candidate].routed
    }

    pub fn into_routed(self) -> impl Iterator<Item = Routed> {
        self.entries.into_iter().map(|entry| entry.routed)
    }

    /// A user's algorithm has no phases to time, so it runs as messages alone.
    pub fn is_own(&self, candidate: usize) -> bool {
        matches!(self.entries[candidate].recipe, Recipe::Own(_))
    }

    pub fn message_graph(&self, decision: &Decision) -> Result<MessageGraph> {
        match &self.entries[decision.candidate] {
            Entry { recipe: Recipe::Own(own), .. } => Ok(own.graph.clone()),
            Entry { kind, recipe, .. } => MessageGraph::new(&self.build(*kind, recipe)?, decision),
        }
    }

    fn build(&self, kind: CollectiveKind, recipe: &Recipe) -> Result<Schedule> {
        match (self.pairs, recipe) {
            (Some(pairs), _) => Ok(Schedule::pairs(self.site.devices.len() as u32, pairs)),
            (None, Recipe::BuiltIn(choice)) => choice.schedule(kind, self.site),
            (None, Recipe::Own(own)) => Ok(own.outline()),
        }
    }

    fn route(&mut self, router: &mut Router, kind: CollectiveKind, recipe: &Recipe) -> Result<usize> {
        let loads = self.site.loads;
        if let Some(known) =
            self.entries.iter().position(|entry| (entry.kind, entry.loads) == (kind, loads) && entry.recipe == *recipe)
        {
            return Ok(known);
        }
        let routed = router.route(&self.build(kind, recipe)?, self.site)?;
        self.entries.push(Entry { kind, loads, recipe: recipe.clone(), routed });
        Ok(self.entries.len() - 1)
    }
}

pub struct Selector<'a> {
    cluster: &'a Cluster,
    preferences: &'a Preferences,
    pub router: Router<'a>,
    decided: FxHashMap<(u64, CollectiveKind, u64), Rc<(Recipe, Decision)>>,
}

impl<'a> Selector<'a> {
    pub fn new(cluster: &'a Cluster, preferences: &'a Preferences) -> Self {
        Self { cluster, preferences, router: Router::new(cluster), decided: FxHashMap::default() }
    }

    /// Decides by each candidate's time on an idle machine; the first wins a tie.
    pub fn decide(&mut self, group: &mut Candidates, kind: CollectiveKind, bytes: u64) -> Result<Decision> {
        let key =
            (group.site.loads.into_iter().flatten().map(|&load| u64::from(load)).fold(group.shape, mix), kind, bytes);
        if let Some(known) = self.decided.get(&key).cloned() {
            return Ok(Decision { candidate: group.route(&mut self.router, kind, &known.0)?, ..known.1 });
        }
        if let Some(Wish::Own(own)) = self.preferences.wish_for(kind, group.site.devices.len() as u32, bytes) {
            if group.site.loads.is_some() {
                return Err(Diagnostic::new(format!("`{}` cannot run an uneven all-to-all", own.name)));
            }
            let candidate = group.route(&mut self.router, kind, &Recipe::Own(own.clone()))?;
            let protocols = self.protocols(kind, group.routed(candidate))?;
            let with = |protocol| Decision { candidate, protocol, pieces: 1, tree_chunks: 1 };
            // Its outline is one step, so the waits of the other steps are added.
            let seconds = |protocol| {
                let timing = group.routed(candidate).timing(self.cluster.machine(), &with(protocol), bytes);
                timing.seconds + f64::from(own.steps() - 1) * timing.stages[0].total_wait.seconds()
            };
            let fastest = || protocols.iter().copied().min_by(|&a, &b| seconds(a).total_cmp(&seconds(b)));
            let protocol = own.protocol.filter(|stated| protocols.contains(stated)).or_else(fastest);
            let decision = with(protocol.unwrap_or(protocols[0]));
            self.decided.insert(key, Rc::new((Recipe::Own(own.clone()), decision)));
            return Ok(decision);
        }
        let (_, recipe, decision) = self.fastest(self.cluster.machine(), group, kind, bytes)?;
        self.decided.insert(key, Rc::new((recipe, decision)));
        Ok(decision)
    }

    /// The seconds that the call would take on an idle `machine`, which differs from the cluster's in
    /// its protocols' costs alone. The group's routes are reused, so calibration can ask very often.
    pub fn estimate(
        &mut self,
        machine: &Machine,
        group: &mut Candidates,
        kind: CollectiveKind,
        bytes: u64,
    ) -> Result<f64> {
        Ok(self.fastest(machine, group, kind, bytes)?.0)
    }

    fn fastest(
        &mut self,
        machine: &Machine,
        group: &mut Candidates,
        kind: CollectiveKind,
        bytes: u64,
    ) -> Result<(f64, Recipe, Decision)> {
        let wish = self.preferences.wish_for(kind, group.site.devices.len() as u32, bytes);
        let (mut best, mut first_refusal) = (None::<(f64, Recipe, Decision)>, None);
        for choice in self.choices(group.site, kind, wish).into_iter().map(Recipe::BuiltIn) {
            let options = group.route(&mut self.router, kind, &choice);
            let (candidate, protocols) =
                match options.and_then(|candidate| Ok((candidate, self.protocols(kind, group.routed(candidate))?))) {
                    Ok(options) => options,
                    Err(refusal) => {
                        first_refusal.get_or_insert(refusal);
                        continue;
                    }
                };
            let routed = group.routed(candidate);
            for protocol in protocols {
                for (pieces, tree_chunks) in self.cuts(routed, bytes) {
                    let decision = Decision { candidate, protocol, pieces, tree_chunks };
                    let seconds = routed.timing(machine, &decision, bytes).seconds;
                    if best.as_ref().is_none_or(|best| seconds < best.0 * (1.0 - 1e-9)) {
                        best = Some((seconds, choice.clone(), decision));
                    }
                }
            }
        }
        best.ok_or_else(|| first_refusal.expect("every kind has a candidate"))
    }

    fn choices(&self, site: Site, kind: CollectiveKind, wish: Option<&Wish>) -> Vec<Choice> {
        if kind == Permute || site.devices.len() == 1 {
            return vec![Choice::of("direct", &[])];
        }
        let top = site.top_level(site.positions());
        let is_nccl = self.cluster.machine().library.selection == Selection::Nccl;
        match wish {
            // NCCL's ring runs through every NIC, and its tree joins nodes, not devices.
            Some(Wish::BuiltIn(choice)) if is_nccl && top > 0 && choice.name() == "ring" => {
                vec![Choice::of("multi-ring", &[])]
            }
            Some(Wish::BuiltIn(choice)) if is_nccl && top > 0 && choice.name() == "double-binary-tree" => {
                vec![Choice::of("hierarchical", &["ring", "double-binary-tree"])]
            }
            Some(Wish::BuiltIn(choice)) => vec![choice.clone()],
            Some(Wish::Best) => {
                let built_in = ALGORITHMS.iter().filter(|algorithm| algorithm.kinds.contains(&kind));
                let mut choices = nccl_choices(self.cluster, top, kind);
                choices.extend(built_in.map(|algorithm| Choice::of(algorithm.name, &[])));
                choices
            }
            _ if is_nccl => nccl_choices(self.cluster, top, kind),
            _ => vec![usual_choice(self.cluster, top, kind)],
        }
    }

    fn protocols(&self, kind: CollectiveKind, routed: &Routed) -> Result<Vec<Protocol>> {
        let protocols = routed.protocols(self.cluster.machine(), kind);
        match self.preferences.protocol.filter(|_| protocols[0] == Protocol::Simple && routed.sent > 0.0) {
            Some(protocol) if protocols.contains(&protocol) => Ok(vec![protocol]),
            Some(protocol) => {
                let error = Diagnostic::new(format!(
                    "{} by `{}` cannot use protocol {}",
                    kind.name(),
                    routed.algorithm,
                    protocol.name()
                ));
                Err(error.with_help(format!("every fabric that it crosses must state `protocol.{}`", protocol.name())))
            }
            None => Ok(protocols),
        }
    }

    /// The (pieces, tree chunks) to choose from.
    fn cuts(&self, routed: &Routed, bytes: u64) -> Vec<(u32, u32)> {
        let counts = match (self.preferences.chunks, self.cluster.machine().library.chunk_size) {
            (Some(chunks), _) => vec![chunks],
            (None, Some(smallest)) if routed.has_tree() || routed.phases.iter().any(|phase| phase.in_network) => {
                let most = if routed.is_one_tree() { MAX_CHUNKS } else { MAX_CHOSEN_PIECES };
                (0..=most.ilog2())
                    .map(|bit| 1 << bit)
                    .filter(|&count| count == 1 || bytes / u64::from(count) >= smallest)
                    .collect()
            }
            _ => vec![1],
        };
        counts.into_iter().map(|count| if routed.is_one_tree() { (1, count) } else { (count, 1) }).collect()
    }
}

fn usual_choice(cluster: &Cluster, top: usize, kind: CollectiveKind) -> Choice {
    let grid = (0..=top).find_map(|level| cluster.grid(level));
    let name = match (kind, grid) {
        (AllToAll | Gather | Scatter | Permute, _) => "direct",
        (Barrier, _) => "dissemination",
        (Broadcast | Reduce, _) => "binomial-tree",
        (_, Some(_)) if top > 0 => "hierarchical",
        (_, Some(grid)) if grid.is_complete && grid.shape.len() == 1 => "direct",
        (_, Some(_)) => "torus",
        (_, None) if top > 0 => "multi-ring",
        (_, None) => "ring",
    };
    Choice::of(name, &[])
}

/// Ring, Tree, NVLS, NVLSTree and CollNet, for the kinds that NCCL has them for. Those that the
/// fabrics cannot run drop out when they are built.
fn nccl_choices(cluster: &Cluster, top: usize, kind: CollectiveKind) -> Vec<Choice> {
    let ring = Choice::of(if top > 0 { "multi-ring" } else { "ring" }, &[]);
    let inner = if cluster.grid(0).is_some() { "torus" } else { "ring" };
    match kind {
        AllToAll | Gather | Scatter | Permute => vec![Choice::of("direct", &[])],
        _ if inner == "torus" && top == 0 => vec![ring, usual_choice(cluster, top, kind)],
        AllReduce | Barrier if top == 0 => vec![ring, Choice::of("in-network", &[])],
        AllReduce | Barrier => {
            let able = |level: usize, name: &str| {
                name != "in-network" || cluster.machine().fabrics[level].in_network_reduction
            };
            let pairs = ["double-binary-tree", "in-network"]
                .into_iter()
                .flat_map(|outer| [[inner, outer], ["in-network", outer]]);
            let pairs = pairs.filter(|levels| able(0, levels[0]) && able(top, levels[1]));
            [ring].into_iter().chain(pairs.map(|levels| Choice::of("hierarchical", &levels))).collect()
        }
        _ if inner == "torus" => vec![ring, usual_choice(cluster, top, kind)],
        _ => vec![ring],
    }
}
