//! Picks the algorithm, protocol and chunking of each collective.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use windtunnel_base::{Diagnostic, Result, did_you_mean, mix};
use windtunnel_graph::CollectiveKind::{self, *};
use windtunnel_machine::{Cluster, Protocol, Selection};

use crate::{ALGORITHMS, Choice, Routed, Router, Schedule, Site};

const MAX_CHUNKS: u32 = 4096;
/// The most pieces that the library cuts a buffer into by itself to overlap the phases.
const MAX_CHOSEN_PIECES: u32 = 64;

#[derive(Clone, Debug, PartialEq)]
enum Wish {
    Best,
    Algorithm(Choice),
}

/// What the user asked for. Whatever is left open is chosen as the machine's library would.
#[derive(Clone, Debug, Default)]
pub struct Preferences {
    /// A wish without a kind holds for every kind that it supports. Later wishes win.
    wishes: Vec<(Option<CollectiveKind>, Wish)>,
    protocol: Option<Protocol>,
    chunks: Option<u32>,
}

pub fn parse_kind(name: &str) -> Result<CollectiveKind> {
    CollectiveKind::from_name(name.trim()).ok_or_else(|| {
        let help = did_you_mean(name, CollectiveKind::ALL.map(CollectiveKind::name));
        Diagnostic::new(format!("`{name}` is no kind of collective")).with_help(help)
    })
}

impl Preferences {
    /// Takes `NAME` or `KIND=NAME`.
    pub fn add_algorithm(&mut self, text: &str) -> Result<()> {
        let (kind, name) = match text.split_once('=') {
            Some((kind, name)) => (Some(parse_kind(kind)?), name),
            None => (None, text),
        };
        let wish =
            if name.trim().eq_ignore_ascii_case("best") { Wish::Best } else { Wish::Algorithm(Choice::parse(name)?) };
        if let (Some(kind), Wish::Algorithm(choice)) = (kind, &wish) {
            choice.require(kind)?;
        }
        self.wishes.push((kind, wish));
        Ok(())
    }

    pub fn set_protocol(&mut self, name: &str) -> Result<()> {
        let choices = [Protocol::Simple, Protocol::Ll128, Protocol::Ll];
        let protocol = choices.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(name.trim()));
        let unknown = || {
            Diagnostic::new(format!("there is no protocol `{name}`"))
                .with_help(did_you_mean(name, choices.map(Protocol::name)))
        };
        self.protocol = Some(protocol.ok_or_else(unknown)?);
        Ok(())
    }

    pub fn set_chunks(&mut self, chunks: u32) -> Result<()> {
        if !(1..=MAX_CHUNKS).contains(&chunks) {
            return Err(Diagnostic::new(format!("the number of chunks must lie between 1 and {MAX_CHUNKS}")));
        }
        self.chunks = Some(chunks);
        Ok(())
    }

    fn wish_for(&self, kind: CollectiveKind) -> Option<&Wish> {
        let latest_first = || self.wishes.iter().rev();
        let holds = |wish: &Wish| !matches!(wish, Wish::Algorithm(choice) if !choice.supports(kind));
        let own = latest_first().find(|(own, _)| *own == Some(kind));
        own.or_else(|| latest_first().find(|(own, wish)| own.is_none() && holds(wish))).map(|(_, wish)| wish)
    }

    /// The wishes that none of `kinds` would follow, as they were typed.
    pub fn unused(&self, kinds: &[CollectiveKind]) -> Vec<String> {
        let is_used = |wish| kinds.iter().any(|&kind| self.wish_for(kind).is_some_and(|used| std::ptr::eq(used, wish)));
        let describe = |(kind, wish): &(Option<CollectiveKind>, Wish)| {
            let name = if let Wish::Algorithm(choice) = wish { choice.to_string() } else { "best".into() };
            kind.map_or(name.clone(), |kind| format!("{}={name}", kind.name()))
        };
        self.wishes.iter().filter(|(_, wish)| !is_used(wish)).map(describe).collect()
    }
}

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

/// The schedules that one group has needed so far.
pub struct Candidates<'a> {
    pub site: Site<'a>,
    /// The pairs of a permute or a send, as positions.
    pairs: Option<&'a [(u32, u32)]>,
    /// Groups of the same shape get the same decisions, as a library knows no more than that.
    shape: u64,
    entries: Vec<(CollectiveKind, Choice, Routed)>,
}

impl<'a> Candidates<'a> {
    pub fn new(site: Site<'a>, pairs: Option<&'a [(u32, u32)]>) -> Self {
        let steps = site.devices.windows(2).map(|pair| {
            let level = if pair[0] == pair[1] { 0 } else { site.cluster.level_between(pair[0], pair[1]) };
            u64::from(pair[1].wrapping_sub(pair[0])) << 8 | level as u64
        });
        let loads = site.loads.into_iter().flatten().map(|&load| u64::from(load));
        Self {
            site,
            pairs,
            shape: steps.chain(loads).fold(pairs.map_or(0, |pairs| pairs.len() as u64), mix),
            entries: Vec::new(),
        }
    }

    pub fn routed(&self, candidate: usize) -> &Routed {
        &self.entries[candidate].2
    }

    pub fn into_routed(self) -> impl Iterator<Item = Routed> {
        self.entries.into_iter().map(|entry| entry.2)
    }

    pub fn schedule(&self, candidate: usize) -> Result<Schedule> {
        self.build(self.entries[candidate].0, &self.entries[candidate].1)
    }

    fn build(&self, kind: CollectiveKind, choice: &Choice) -> Result<Schedule> {
        match self.pairs {
            Some(pairs) => Ok(Schedule::pairs(self.site.devices.len() as u32, pairs)),
            None => choice.schedule(kind, self.site),
        }
    }

    fn route(&mut self, router: &mut Router, kind: CollectiveKind, choice: &Choice) -> Result<usize> {
        if let Some(known) = self.entries.iter().position(|entry| entry.0 == kind && entry.1 == *choice) {
            return Ok(known);
        }
        let routed = router.route(&self.build(kind, choice)?, self.site)?;
        self.entries.push((kind, choice.clone(), routed));
        Ok(self.entries.len() - 1)
    }
}

pub struct Selector<'a> {
    cluster: &'a Cluster,
    preferences: &'a Preferences,
    pub router: Router<'a>,
    decided: FxHashMap<(u64, CollectiveKind, u64), Rc<(Choice, Decision)>>,
}

impl<'a> Selector<'a> {
    pub fn new(cluster: &'a Cluster, preferences: &'a Preferences) -> Self {
        Self { cluster, preferences, router: Router::new(cluster), decided: FxHashMap::default() }
    }

    /// Decides by each candidate's time on an idle machine; the first wins a tie.
    pub fn decide(&mut self, group: &mut Candidates, kind: CollectiveKind, bytes: u64) -> Result<Decision> {
        if let Some(known) = self.decided.get(&(group.shape, kind, bytes)).cloned() {
            return Ok(Decision { candidate: group.route(&mut self.router, kind, &known.0)?, ..known.1 });
        }
        let (mut best, mut first_refusal) = (None::<(f64, Choice, Decision)>, None);
        for choice in self.choices(group.site, kind) {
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
                    let seconds = routed.timing(self.cluster.machine(), &decision, bytes).seconds;
                    if best.as_ref().is_none_or(|best| seconds < best.0 * (1.0 - 1e-9)) {
                        best = Some((seconds, choice.clone(), decision));
                    }
                }
            }
        }
        let Some((_, choice, decision)) = best else { return Err(first_refusal.expect("every kind has a candidate")) };
        self.decided.insert((group.shape, kind, bytes), Rc::new((choice, decision)));
        Ok(decision)
    }

    fn choices(&self, site: Site, kind: CollectiveKind) -> Vec<Choice> {
        if kind == Permute || site.devices.len() == 1 {
            return vec![Choice::of("direct", &[])];
        }
        let top = site.top_level(site.positions());
        let is_nccl = self.cluster.machine().library.selection == Selection::Nccl;
        match self.preferences.wish_for(kind) {
            // NCCL's ring runs through every NIC, and its tree joins nodes, not devices.
            Some(Wish::Algorithm(choice)) if is_nccl && top > 0 && choice.name() == "ring" => {
                vec![Choice::of("multi-ring", &[])]
            }
            Some(Wish::Algorithm(choice)) if is_nccl && top > 0 && choice.name() == "double-binary-tree" => {
                vec![Choice::of("hierarchical", &["ring", "double-binary-tree"])]
            }
            Some(Wish::Algorithm(choice)) => vec![choice.clone()],
            Some(Wish::Best) => {
                let built_in = ALGORITHMS.iter().filter(|algorithm| algorithm.kinds.contains(&kind));
                let mut choices = nccl_choices(self.cluster, top, kind);
                choices.extend(built_in.map(|algorithm| Choice::of(algorithm.name, &[])));
                choices
            }
            None if is_nccl => nccl_choices(self.cluster, top, kind),
            None => vec![usual_choice(self.cluster, top, kind)],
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
