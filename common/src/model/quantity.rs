//! Kubernetes resource quantities, counted in thousandths as the scheduler counts CPU.

use std::fmt;

/// Every node has these.
pub const BASIC_RESOURCES: [&str; 4] = ["cpu", "memory", "pods", "ephemeral-storage"];

/// An amount such as `500m` or `1.5Gi`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity {
    pub milli: i128,
}

/// From 2^10 up, each 1024 times the last.
const BINARY_UNITS: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10^-9 up, each 1000 times the last.
const DECIMAL_UNITS: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Far above any real amount, and low enough that sums cannot overflow.
const MAX_MILLI: u128 = 1 << 90;

impl Quantity {
    pub const ONE: Self = Self { milli: 1000 };

    /// Anything finer than a thousandth is rounded up.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = &text[..text.len() - suffix.len()];
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let mut exponent = 0;
        if let Some(step) = DECIMAL_UNITS.iter().position(|unit| *unit == suffix) {
            exponent = step as i32 * 3 - 9;
        } else if let Some(step) = BINARY_UNITS.iter().position(|unit| *unit == suffix) {
            digits = digits.checked_mul(1 << (10 * (step + 1)))?;
        } else {
            exponent = suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into();
        }
        let decimal_places = i32::try_from(fraction.len()).ok()?;
        let milli = times_power_of_ten(digits, (exponent + 3).checked_sub(decimal_places)?)?;
        (milli.unsigned_abs() < MAX_MILLI).then_some(Self { milli })
    }
}

/// Rounds up. None if it overflows.
fn times_power_of_ten(number: i128, exponent: i32) -> Option<i128> {
    let factor = 10i128.checked_pow(exponent.unsigned_abs())?;
    if exponent >= 0 {
        number.checked_mul(factor)
    } else {
        Some(number.checked_add(factor - 1)?.div_euclid(factor))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.milli % 1000 != 0 {
            return write!(f, "{}m", self.milli);
        }
        let whole = self.milli / 1000;
        // Counts such as 1024 pods stay plain; only amounts the size of memory get a unit.
        match (whole.trailing_zeros() as usize / 10).min(BINARY_UNITS.len()) {
            step if step > 0 && whole >= 1 << 20 => {
                write!(f, "{}{}", whole >> (10 * step), BINARY_UNITS[step - 1])
            }
            _ => write!(f, "{whole}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_and_written() {
        let cases = [
            ("1000m", "1"),
            ("0.5", "500m"),
            ("3072Mi", "3Gi"),
            ("1.5Gi", "1536Mi"),
            ("1e3", "1000"),
            ("2k", "2000"),
            ("1n", "1m"),
            ("0", "0"),
        ];
        for (text, expected) in cases {
            assert_eq!(Quantity::parse(text).unwrap().to_string(), expected);
        }
        for text in [
            "",
            "Mi",
            "1.2.3",
            "1x",
            "1e999",
            "99999999999999999999999999999999999Ei",
        ] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }
}
