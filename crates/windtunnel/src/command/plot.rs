//! Time and bus bandwidth against size, as SVG.

use crate::CollectiveRun;
use windtunnel_base::printable;
use windtunnel_base::units::{show_bytes, show_seconds, show_si};

use crate::command::comparison::Series;
use crate::command::table::shorten;

/// Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const DASHES: [&str; 3] = ["none", "7 4", "2 3"];
const PANEL: (f64, f64) = (380.0, 280.0);
const TOP: f64 = 70.0;
const LEGEND_COLUMNS: usize = 4;

fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(['\u{fffe}', '\u{ffff}'], "")
}

fn label(x: f64, y: f64, attributes: &str, text: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{}</text>\n", escape(text))
}

fn stroke(index: usize) -> String {
    let (colour, dashes) = (COLOURS[index % COLOURS.len()], DASHES[index / COLOURS.len() % DASHES.len()]);
    format!(
        "fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\" stroke-dasharray=\"{dashes}\" stroke-linejoin=\"round\""
    )
}

/// `ticks` are the labelled heights, in the unit of `height`, from the bottom to the top.
fn panel(
    left: f64,
    title: &str,
    series: &[Series],
    ticks: &[(f64, String)],
    height: impl Fn(&CollectiveRun) -> f64,
) -> String {
    let sizes: Vec<u64> = series[0].runs.iter().map(|run| run.bytes).collect();
    let (bottom, top) = (ticks[0].0, ticks[ticks.len() - 1].0);
    let x = |index: usize| left + PANEL.0 * index as f64 / (sizes.len() - 1) as f64;
    let y = |value: f64| TOP + PANEL.1 * (top - value.max(bottom)) / (top - bottom);
    let mut out = label(left, TOP - 14.0, "font-weight=\"bold\"", title);
    for (value, text) in ticks {
        out += &format!("<path d=\"M{left} {:.1}h{}\" stroke=\"#ddd\"/>\n", y(*value), PANEL.0);
        out += &label(left - 8.0, y(*value) + 4.0, "text-anchor=\"end\"", text);
    }
    for (index, &size) in sizes.iter().enumerate().step_by(sizes.len().div_ceil(6)) {
        out += &format!("<path d=\"M{:.1} {TOP}v{}\" stroke=\"#ddd\"/>\n", x(index), PANEL.1);
        out += &label(x(index), TOP + PANEL.1 + 18.0, "text-anchor=\"middle\"", &show_bytes(size));
    }
    for (number, one) in series.iter().enumerate() {
        let points: Vec<_> =
            one.runs.iter().enumerate().map(|(index, run)| format!("{:.1},{:.1}", x(index), y(height(run)))).collect();
        out += &format!("<polyline points=\"{}\" {}/>\n", points.join(" "), stroke(number));
    }
    out
}

/// Every series has the same two or more sizes, a constant factor apart.
pub fn draw(title: &str, series: &[Series]) -> String {
    let runs = || series.iter().flat_map(|one| &one.runs);
    let decades = || runs().map(|run| run.time_s.max(1e-9).log10());
    let (lowest, highest) =
        (decades().fold(f64::MAX, f64::min).floor() as i32, decades().fold(f64::MIN, f64::max).floor() as i32 + 1);
    let time_ticks: Vec<_> =
        (lowest..=highest).map(|decade| (decade.into(), show_seconds(10f64.powi(decade)))).collect();
    let fastest = runs().map(|run| run.bus_bandwidth).fold(1.0, f64::max);
    let unit = 10f64.powf((fastest / 6.0).log10().floor());
    let step = [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * unit)
        .find(|step| fastest / step <= 6.0)
        .unwrap_or(10.0 * unit);
    let rate_ticks: Vec<_> = (0..=(fastest / step).ceil() as u32)
        .map(|tick| f64::from(tick) * step)
        .map(|rate| (rate, show_si(rate, "B/s")))
        .collect();
    let legend_top = TOP + PANEL.1 + 50.0;
    let (width, height) = (2.0 * PANEL.0 + 220.0, legend_top + 20.0 * series.len().div_ceil(LEGEND_COLUMNS) as f64);
    let mut out = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n"
    );
    out += &label(70.0, 26.0, "font-size=\"16\" font-weight=\"bold\"", &shorten(title, 90));
    out += &panel(70.0, "Time", series, &time_ticks, |run| run.time_s.log10());
    out += &panel(PANEL.0 + 180.0, "Bus bandwidth", series, &rate_ticks, |run| run.bus_bandwidth);
    for (number, one) in series.iter().enumerate() {
        let (x, y) =
            (70.0 + 225.0 * (number % LEGEND_COLUMNS) as f64, legend_top + 20.0 * (number / LEGEND_COLUMNS) as f64);
        out += &format!("<path d=\"M{x} {}h26\" {}/>\n", y - 4.0, stroke(number));
        out += &label(x + 32.0, y, "", &shorten(&one.algorithm, 28));
    }
    out + "</svg>\n"
}
