//! A dragonfly as a circle of groups, each a small circle of routers.

use windtunnel_base::units::show_count;

use super::canvas::{COLOURS, Canvas, INK, Pen, WIDTH, on_circle};
use super::show_link;
use crate::Fabric;
use crate::topology::Dragonfly;

const MAX_GROUPS: u32 = 9;
const MAX_ROUTERS: u32 = 8;
const GROUP_RADIUS: f64 = 66.0;

pub fn draw(dragonfly: &Dragonfly, spec: &Fabric) -> Canvas {
    let (plan, mut canvas) = (&dragonfly.plan, Canvas::default());
    let size = plan.routers_per_group;
    let (groups, routers) = (dragonfly.groups.min(MAX_GROUPS), size.min(MAX_ROUTERS));
    let slots = groups + u32::from(groups < dragonfly.groups);
    let radius = if groups == 1 { 0.0 } else { (f64::from(slots) * 26.0).max(130.0) };
    let centre = |group| on_circle((WIDTH / 2.0, radius + GROUP_RADIUS + 8.0), radius, group, slots);
    let place = |router: u32| {
        on_circle(
            centre(router / size),
            if size > 1 { 47.0 } else { 0.0 },
            router % size,
            routers + u32::from(routers < size),
        )
    };
    let (local, global) = (Pen::solid(COLOURS[0]), Pen::solid(COLOURS[1]));
    let is_bundled = routers < size || dragonfly.parallel > 8;
    for group in 0..groups {
        canvas.area(centre(group), 2.0 * GROUP_RADIUS, 2.0 * GROUP_RADIUS, GROUP_RADIUS);
        let members = group * size..group * size + routers;
        for router in members.clone() {
            canvas.switch(place(router), 22.0, INK, &router.to_string());
            (router + 1..members.end).for_each(|peer| canvas.line(place(router), place(peer), local));
        }
        if routers < size {
            canvas.gap(place(members.end));
        }
        for other in group + 1..groups {
            let (from, to) = (centre(group), centre(other));
            let rim = GROUP_RADIUS / ((to.0 - from.0).powi(2) + (to.1 - from.1).powi(2)).sqrt();
            let between = |share: f64| (from.0 + (to.0 - from.0) * share, from.1 + (to.1 - from.1) * share);
            if is_bundled {
                canvas.line(between(rim), between(1.0 - rim), global.wide(2.5));
                continue;
            }
            for copy in 0..dragonfly.parallel {
                let ends = [dragonfly.gateway(group, other, copy).0, dragonfly.gateway(other, group, copy).0];
                canvas.line(place(ends[0]), place(ends[1]), global);
            }
        }
    }
    if groups < dragonfly.groups {
        canvas.gap(centre(groups));
    }
    canvas.legend.push((local, format!("local: {}", show_link(spec.bandwidth, spec.latency))));
    if groups > 1 {
        let link =
            show_link(plan.global_bandwidth.unwrap_or(spec.bandwidth), plan.global_latency.unwrap_or(spec.latency));
        canvas.legend.push((global, format!("global: {link}")));
    }
    if groups < dragonfly.groups || routers < size {
        let (all_groups, all_routers) =
            (show_count(dragonfly.groups.into(), "group"), show_count(size.into(), "router"));
        canvas
            .notes
            .push(format!("A part is drawn: {groups} of {all_groups}, and {routers} of {all_routers} in each."));
    }
    if is_bundled && groups > 1 {
        canvas
            .notes
            .push(format!("A line between two groups stands for {}.", show_count(dragonfly.parallel.into(), "cable")));
    }
    canvas.height = (0..slots).map(|group| centre(group).1).fold(0.0, f64::max) + GROUP_RADIUS + 8.0;
    canvas
}
