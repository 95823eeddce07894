//! Numbers and characters as C spells them.

use crate::types::Scalar;

fn hexadecimal_float(text: &str) -> Option<f64> {
    let (digits, exponent) = text.split_once('p')?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let value = whole
        .chars()
        .chain(fraction.chars())
        .try_fold(0.0, |sum, own| Some(16.0 * sum + f64::from(own.to_digit(16)?)))?;
    let exponent = f64::from(exponent.parse::<i32>().ok()?) - 4.0 * fraction.len() as f64;
    // In two steps, since the power alone may lie outside the range.
    Some(value * (exponent / 2.0).floor().exp2() * (exponent / 2.0).ceil().exp2())
}

pub fn number(text: &str) -> Option<(Scalar, u64)> {
    let text = text.to_ascii_lowercase();
    let hexadecimal = text.strip_prefix("0x");
    if text.contains(['.', if hexadecimal.is_some() { 'p' } else { 'e' }]) {
        let scalar = [('f', Scalar::Float), ('h', Scalar::Half)]
            .into_iter()
            .find(|own| text.ends_with(own.0))
            .map_or(Scalar::Double, |own| own.1);
        let digits = hexadecimal.unwrap_or(&text).trim_end_matches(['f', 'h', 'l']);
        return Some((
            scalar,
            if hexadecimal.is_some() { hexadecimal_float(digits)? } else { digits.parse().ok()? }.to_bits(),
        ));
    }
    let (radix, rest) = hexadecimal.map_or((if text.starts_with('0') { 8 } else { 10 }, &text[..]), |own| (16, own));
    let digits = rest.trim_end_matches(['u', 'l']);
    let (value, suffix) = (u64::from_str_radix(digits, radix).ok()?, &rest[digits.len()..]);
    let suits = |own: &Scalar| {
        let is_allowed = if own.is_signed() { !suffix.contains('u') } else { suffix.contains('u') || radix != 10 };
        is_allowed
            && (own.bytes() == 8 || !suffix.contains('l'))
            && u128::from(value) >> (8 * own.bytes() - u64::from(own.is_signed())) == 0
    };
    Some(([Scalar::Int, Scalar::UInt, Scalar::Long].into_iter().find(suits).unwrap_or(Scalar::ULong), value))
}

/// `text` is what stands between the quotes.
pub fn character(text: &str) -> Option<u64> {
    match text.as_bytes() {
        &[own] => Some(own.into()),
        [b'\\', b'x', ..] => u64::from_str_radix(&text[2..], 16).ok(),
        [b'\\', b'0'..=b'7', ..] => u64::from_str_radix(&text[1..], 8).ok(),
        &[b'\\', own] => {
            Some(b"abtnvfr".iter().position(|&letter| letter == own).map_or(own.into(), |place| 7 + place as u64))
        }
        _ => None,
    }
}
