//! Kubernetes quantities, such as `250m` and `1.5Gi`, held exactly.

use std::str::FromStr;

use serde_json::Value;

use crate::check::quoted;

pub const NANOS_PER_UNIT: i128 = 1_000_000_000;
const TEXT_BYTES_MAX: usize = 256;
/// From 10^-9 up, by thousands.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Style {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quantity {
    pub nanos: i128,
    pub style: Style,
}

/// A quantity of any size: `digits` times 10 to the `exponent`.
struct Written {
    negative: bool,
    digits: Vec<u8>,
    exponent: i64,
    style: Style,
}

fn times_1024(digits: &mut Vec<u8>) {
    let mut carry = 0_u32;
    for digit in digits.iter_mut().rev() {
        carry += u32::from(*digit - b'0') * 1024;
        *digit = b'0' + (carry % 10) as u8;
        carry /= 10;
    }
    digits.splice(0..0, carry.to_string().into_bytes());
}

impl Written {
    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (number, suffix) =
            unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut digits = [whole.as_bytes(), fraction.as_bytes()].concat();
        if digits.is_empty() || fraction.contains('.') || text.len() > TEXT_BYTES_MAX {
            return None;
        }
        let among = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
        let (style, exponent) = match (among(&DECIMAL), among(&BINARY)) {
            (Some(step), _) => (Style::Decimal, 3 * step as i64 - 9),
            (_, Some(power)) => {
                (0..power).for_each(|_| times_1024(&mut digits));
                (Style::Binary, 0)
            }
            _ => (Style::Exponent, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()),
        };
        Some(Self { negative: text.starts_with('-'), digits, exponent: exponent - fraction.len() as i64, style })
    }

    /// Rounded away from zero. None if it is too large to hold.
    fn exact(&self) -> Option<Quantity> {
        let shift = self.exponent + 9;
        let dropped = usize::try_from(-shift).unwrap_or(0).min(self.digits.len());
        let (kept, rest) = self.digits.split_at(self.digits.len() - dropped);
        let nanos =
            kept.iter().try_fold(0_i128, |sum, digit| sum.checked_mul(10)?.checked_add(i128::from(digit - b'0')));
        let nanos = nanos.and_then(|nanos| match nanos {
            1.. if shift > 0 => nanos.checked_mul(10_i128.checked_pow(u32::try_from(shift).ok()?)?),
            _ => nanos.checked_add(i128::from(rest.iter().any(|digit| *digit != b'0'))),
        });
        let most = i128::from(i64::MAX) * NANOS_PER_UNIT;
        let nanos = if self.style == Style::Binary { nanos.map_or(most, |nanos| nanos.min(most)) } else { nanos? };
        Some(Quantity { nanos: if self.negative { -nanos } else { nanos }, style: self.style })
    }
}

fn written(text: &str) -> Result<Written, String> {
    Written::parse(text).ok_or_else(|| format!("{} is not a quantity such as 250m, 2 or 1.5Gi", quoted(text)))
}

fn too_large() -> String {
    "the quantity is too large".to_owned()
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        written(text)?.exact().ok_or_else(too_large)
    }
}

/// The double that is nearest to a quantity, which may be infinite.
pub fn nearest_double(text: &str) -> Result<f64, String> {
    let written = written(text)?;
    let decimal = match written.exact() {
        Some(exact) => format!("{}e-9", exact.nanos),
        None => format!(
            "{}{}e{}",
            if written.negative { "-" } else { "" },
            String::from_utf8_lossy(&written.digits),
            written.exponent
        ),
    };
    decimal.parse().map_err(|_| too_large())
}

impl Quantity {
    /// Text is trimmed, and a number is read as Go prints it.
    pub fn of_json(value: &Value) -> Result<Self, String> {
        match (value.as_str(), value.as_f64().filter(|_| value.is_f64())) {
            (Some(text), _) => text.trim().parse(),
            (_, Some(number)) if (1e-6..1e21).contains(&number.abs()) => number.to_string().parse(),
            (_, Some(number)) => format!("{number:e}").parse(),
            _ => value.to_string().parse(),
        }
    }

    /// A sum that is zero so far takes on the other's style.
    pub fn plus(self, other: Self) -> Result<Self, String> {
        let nanos = self.nanos.checked_add(other.nanos).ok_or_else(too_large)?;
        Ok(Self { nanos, style: if self.nanos == 0 { other.style } else { self.style } })
    }

    /// The canonical text.
    pub fn text(self) -> Result<String, String> {
        let whole = self.nanos / NANOS_PER_UNIT;
        if self.nanos == 0 {
            return Ok("0".to_owned());
        } else if self.style == Style::Binary && self.nanos % NANOS_PER_UNIT == 0 && whole.abs() >= 1024 {
            let power = (whole.trailing_zeros() as usize / 10).min(BINARY.len() - 1);
            // With a binary suffix, anything larger would be read as the largest.
            let fits = power == 0 || whole.abs() <= i64::MAX.into();
            return fits.then(|| format!("{}{}", whole >> (10 * power), BINARY[power])).ok_or_else(too_large);
        }
        let (mut digits, mut step) = (self.nanos, 0);
        while digits % 1000 == 0 {
            (digits, step) = (digits / 1000, step + 1);
        }
        match (self.style, 3 * step as i32 - 9) {
            (Style::Exponent, exponent) if exponent != 0 => Ok(format!("{digits}e{exponent}")),
            _ => DECIMAL.get(step).map(|suffix| format!("{digits}{suffix}")).ok_or_else(too_large),
        }
    }
}
