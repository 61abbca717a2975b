//! Kubernetes resource quantities, counted in thousandths as the scheduler counts CPU.

use std::fmt;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity {
    pub milli: i128,
}

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

impl Quantity {
    pub const ONE: Self = Self { milli: 1000 };

    /// Anything finer than a thousandth is rounded up.
    pub fn parse(text: &str) -> Option<Self> {
        let end = text
            .char_indices()
            .find(|(at, c)| !(c.is_ascii_digit() || *c == '.' || *at == 0 && "+-".contains(*c)));
        let (number, suffix) = text.split_at(end.map_or(text.len(), |(at, _)| at));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]
            .iter()
            .position(|unit| *unit == suffix);
        let exponent = match (decimal, BINARY.iter().position(|unit| *unit == suffix)) {
            (Some(step), _) => step as i32 * 3 - 9,
            (_, Some(step)) => {
                digits = digits.checked_mul(1 << (10 * (step + 1)))?;
                0
            }
            _ => suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into(),
        };
        let shift = (exponent + 3).checked_sub(i32::try_from(fraction.len()).ok()?)?;
        let factor = 10i128.checked_pow(shift.unsigned_abs())?;
        let milli = if shift >= 0 {
            digits.checked_mul(factor)?
        } else {
            digits.checked_add(factor - 1)?.div_euclid(factor)
        };
        // Far above any real amount, and low enough that sums cannot overflow.
        (milli.unsigned_abs() < 1 << 90).then_some(Self { milli })
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.milli % 1000 != 0 {
            return write!(f, "{}m", self.milli);
        }
        let whole = self.milli / 1000;
        // Counts such as 1024 pods stay plain; only amounts the size of memory get a unit.
        match (whole.trailing_zeros() as usize / 10).min(BINARY.len()) {
            step if step > 0 && whole >= 1 << 20 => {
                write!(f, "{}{}", whole >> (10 * step), BINARY[step - 1])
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
