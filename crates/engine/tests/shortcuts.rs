//! Random programs on random machines give the same result with the shortcuts as without them.

mod common;

use common::{machine, run};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use windtunnel_engine::{Lowering, Outcome, Placement, Settings};
use windtunnel_network::MODELS;

const DEVICES: u32 = 12;

const DECLARATIONS: &str = "groups all size=12; groups near size=4; groups far size=3 stride=4; groups two size=2 stride=2
    groups odd members=0,5,7;11,1;2,3,4,6,8,10;9
    pairs next shift=1; pairs open shift=1 size=4 wrap=false; pairs jump shift=-1 stride=4; pairs few members=0>7,7>3,5>5";

const MACHINES: &[&[&str]] = &[
    &[""],
    &["size = 4; bandwidth = '7 GB/s'", "devices_per_nic = 2"],
    &["size = 4; bandwidth = '7 GB/s'", "topology = 'rail-only'; radix = 4"],
    &["topology = 'fat-tree'; radix = 8; oversubscription = 3"],
    &["topology = 'fat-tree'; radix = 4; routing = 'ecmp'"],
    &["topology = 'torus'; shape = [3, 4]"],
    &[
        "topology = 'mesh'; shape = [2, 2]; routing = 'adaptive'",
        "transfer = 'two-sided'; eager_limit = 5000; header = 64",
    ],
    &["topology = 'dragonfly'; routers_per_group = 2; concentration = 2; in_network_reduction = true"],
];

/// `#` stands for the operation's number, which makes its name.
fn operation() -> impl Strategy<Value = String> {
    let bytes = || select(vec![0, 1000, 70_001, 3_000_000]);
    let kinds = select(vec!["all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast", "gather"]);
    let groups = select(vec!["all", "near", "far", "two", "odd"]);
    let pairs = || select(vec!["next", "open", "jump", "few"]);
    let kind = prop_oneof![
        3 => (select(vec!["compute time", "copy time", "delay time"]), 0..2000u32).prop_map(|(kind, time)| format!("#: {kind}={time}us")),
        1 => (1..900u32).prop_map(|size| format!("#: compute bytes={size}MB")),
        4 => (kinds, bytes(), groups).prop_map(|(kind, bytes, groups)| format!("#: {kind} bytes={bytes} groups={groups}")),
        1 => (pairs(), bytes()).prop_map(|(pairs, bytes)| format!("#: collective-permute bytes={bytes} pairs={pairs}")),
        1 => (pairs(), bytes()).prop_map(|(pairs, bytes)| format!("send pairs={pairs} bytes={bytes} stream=async; #: recv pairs={pairs} bytes={bytes}")),
    ];
    (kind, select(vec!["main", "main", "a", "b", "async"])).prop_map(|(kind, stream)| format!("{kind} stream={stream}"))
}

/// A loop in a loop. Its last line keeps the background from running away.
fn program() -> impl Strategy<Value = String> {
    let operations = prop::collection::vec((operation(), prop::option::weighted(0.3, (0..8usize, 0..2u32))), 2..8);
    (operations, 1..25u32, 1..7u32, 0..3u32, select(vec![0, 1, 5])).prop_map(|(operations, inner, outer, distance, late)| {
        let count = operations.len();
        let line = |index: usize| {
 let (text, after) = &operations[index];
            let after = after.map_or(String::new(), |(other, distance)| format!(" after=op{}@{distance}", other % count));
            text.replace('#', &format!("op{index}")) + &after
        };
        let lines: Vec<_> = (0..count).map(line).collect();
        let all: Vec<_> = (0..count).map(|index| format!("op{index}@{distance}")).collect();
        let body = format!("loop trips={outer} {{ {}; loop trips={inner} {{ {}; wait after={} }} }}", lines[0], lines[1..].join("; "), all.join(","));
        let programs = match late {
            0 => "program p { call function=body }".into(),
            _ => format!("program p ranks=0-{} {{ compute time=3ms; call function=body }}; program q ranks={late}-11 {{ call function=body }}", late - 1),
        };
        format!("{DECLARATIONS}; function body {{ {body} }}; {programs}")
    })
}

fn figures(outcome: &Outcome) -> Vec<f64> {
    let of_ops = outcome.ops.values().flat_map(|op| [op.busy_s, op.charged_s]);
    [outcome.time.seconds(), outcome.compute_s, outcome.exposed_communication_s, outcome.idle_s]
        .into_iter()
        .chain(of_ops)
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), max_shrink_iters: 300, ..ProptestConfig::default() })]

    #[test]
    fn shortcuts_change_nothing(
        text in program(),
        fabrics in select(MACHINES),
        library in select(vec!["", "", "core_share = 0.3\nuses_memory_bandwidth = true", "sends = 'synchronous'", "selection = 'nccl'\nchunk_size = '500 kB'"]),
        algorithm in select(vec![None, None, Some("ring"), Some("halving-doubling"), Some("double-binary-tree"), Some("hierarchical"), Some("mesh")]),
        (network, lowering) in (0..MODELS.len(), select(vec![Lowering::Phases, Lowering::Messages])),
        placement in select(vec![Placement::Auto, Placement::Auto, Placement::Random]),
    ) {
        let machine = machine(fabrics, library);
        let mut settings = Settings { network: &MODELS[network], lowering, placement, ..Settings::default() };
        algorithm.into_iter().for_each(|name| settings.preferences.add_algorithm(None, name).unwrap());
        let fast = run(DEVICES, &text, &machine, &settings).unwrap();
        let full = run(DEVICES, &text, &machine, &Settings { exhaustive: true, ..settings.clone() }).unwrap();
        prop_assert_eq!(&run(DEVICES, &text, &machine, &settings).unwrap(), &fast);
        prop_assert_eq!((fast.bytes_sent, full.device_classes, full.skipped_iterations), (full.bytes_sent, DEVICES as usize, 0));
        prop_assert!(fast.events <= full.events);
        for (got, want) in figures(&fast).into_iter().zip(figures(&full)) {
            prop_assert!((got - want).abs() <= 1e-6 * full.time.seconds(), "{got} against {want}");
        }
    }
}
