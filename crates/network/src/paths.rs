//! The links of a run, and the paths over them.

use windtunnel_base::{IdVec, id_type};

id_type! {
    /// One direction of a link, or a class of like links that carry like traffic.
    pub LinkId
}
id_type! {
    /// Index of a path within its [`Paths`].
    pub PathId
}

/// A path loads each of its links with a weight: the bytes that cross it for each byte of a
/// message. Weights say how a message is spread over equal routes, and how many it stands for.
#[derive(Clone, Debug, Default)]
pub struct Paths {
    capacities: IdVec<LinkId, f64>,
    paths: IdVec<PathId, Extent>,
    loads: Vec<(LinkId, f64)>,
}

#[derive(Clone, Copy, Debug)]
struct Extent {
    start: usize,
    length: u32,
    solo_rate: f64,
}

impl Paths {
    /// `capacity` is in bytes a second, and above zero.
    pub fn add_link(&mut self, capacity: f64) -> LinkId {
        self.capacities.push(capacity)
    }

    /// `loads` names each link once, with a weight above zero. `solo_rate` is the rate of the path
    /// when its own operation has the machine to itself.
    pub fn add_path(&mut self, loads: impl IntoIterator<Item = (LinkId, f64)>, solo_rate: f64) -> PathId {
        let start = self.loads.len();
        self.loads.extend(loads);
        self.paths.push(Extent { start, length: (self.loads.len() - start) as u32, solo_rate })
    }

    pub(crate) fn capacities(&self) -> &IdVec<LinkId, f64> {
        &self.capacities
    }

    #[inline]
    pub(crate) fn loads(&self, path: PathId) -> &[(LinkId, f64)] {
        let extent = self.paths[path];
        &self.loads[extent.start..][..extent.length as usize]
    }

    pub(crate) fn solo_rate(&self, path: PathId) -> f64 {
        self.paths[path].solo_rate
    }
}
