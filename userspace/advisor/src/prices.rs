//! The price file: what each resource costs, and for packing, how much of it a machine has and how much of that is in use.

use crate::text::{self, Mistake};
use crate::{GIB, MIB};

/// The resources, in the order of [`Prices::resources`].
pub const NAMES: [&str; 4] = ["cpu", "fast", "slow", "cache"];
const OTHER_NAMES: [&[&str]; 4] =
    [&["cpus", "vcpu", "vcpus", "core", "cores"], &["dram", "ram"], &["nvm", "cxl", "pmem"], &["llc"]];
/// What a bare number counts of each: CPUs, or bytes.
const UNITS: [f64; 4] = [1.0, GIB, GIB, MIB];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resource {
    /// For an hour of one CPU, or of one byte.
    pub price: Option<f64>,
    pub capacity: Option<f64>,
    /// From zero to one.
    pub utilisation: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prices {
    pub resources: [Resource; 4],
    /// How much dearer than the cheapest a configuration may be, as a share.
    pub threshold: Option<f64>,
}

fn price(text: &str, resource: usize) -> Result<f64, String> {
    let ((value, rest), mut size, mut hours) = (text::number(text)?, UNITS[resource], 1.0);
    for word in rest.split([' ', '/', '-', '*', '(', ')', ',', ';']).filter(|word| !word.is_empty()) {
        match (word, text::unit_of_size(word)) {
            ("per" | "a" | "an" | "each" | "usd" | "eur" | "gbp" | "h" | "hr" | "hour" | "hourly", _) => {}
            ("s" | "sec" | "second", _) => hours = 1.0 / 3600.0,
            ("d" | "day", _) => hours = 24.0,
            ("mo" | "month" | "monthly", _) => hours = 730.0,
            ("yr" | "year", _) => hours = 8760.0,
            ("cpu" | "vcpu" | "core", _) if resource == 0 => {}
            (_, Some(bytes)) if resource != 0 => size = bytes,
            _ => {
                return Err(format!(
                    "`{}` is no unit of this price; try {}per hour",
                    word.escape_debug(),
                    ["", "per GiB "][resource.min(1)]
                ));
            }
        }
    }
    Ok(value / size / hours)
}

/// A percentage, or a bare fraction below one.
pub fn share(text: &str) -> Result<f64, String> {
    match text::number(text)? {
        (value, "%" | "percent") if value <= 100.0 => Ok(value / 100.0),
        (value, "") if value < 1.0 => Ok(value),
        _ => Err(format!(
            "`{}` is not a share from 0% to 100%, such as 5% or 0.05",
            text.trim().escape_debug()
        )),
    }
}

fn count(text: &str) -> Result<f64, String> {
    match text::number(text)? {
        (count, "" | "cores" | "cpus") if count > 0.0 => Ok(count),
        _ => Err(format!("`{}` is not a number of CPUs", text.trim().escape_debug())),
    }
}

impl Prices {
    pub fn parse(bytes: &[u8]) -> Result<Self, Mistake> {
        let (mut prices, mut seen) = (Self::default(), Vec::<(String, usize)>::new());
        text::each_line(bytes, |number, line| {
            let (key, value) = line.split_at(
                line.find(|it: char| !it.is_alphabetic() && !" _-".contains(it)).unwrap_or(line.len()),
            );
            // A minus belongs to the number.
            let (key, value) = if key.ends_with('-') { line.split_at(key.len() - 1) } else { (key, value) };
            let value = value.trim_start_matches(['=', ':', ',', ';', ' ']);
            let is_heading = line.starts_with('[') && line.ends_with(']')
                || seen.is_empty()
                    && ["name", "resource", "item", "key"].iter().any(|word| key.starts_with(word))
                    && !line.contains(|it: char| it.is_ascii_digit());
            if is_heading {
                return Ok(());
            }
            if key.trim().is_empty() {
                return Err(format!(
                    "`{}` does not start with a name, as `cpu = 0.03` does",
                    line.escape_debug()
                ));
            }
            let (name, place, value) = prices.read(key, value)?;
            if let Some((_, first)) = seen.iter().find(|(other, _)| *other == name) {
                return Err(format!("line {first} has given `{name}` already"));
            }
            *place = Some(value);
            seen.push((name, number));
            Ok(())
        })?;
        match (0..3).find(|&resource| prices.resources[resource].price.is_none()) {
            Some(missing) => Err(Mistake::of_file(format!(
                "it has no price for `{0}`; add a line such as `{0} = 0.01`",
                NAMES[missing]
            ))),
            None if prices.resources[..3].iter().all(|it| it.price == Some(0.0)) => {
                Err(Mistake::of_file("every price is zero"))
            }
            None => Ok(prices),
        }
    }

    /// What a line sets: its name, its place and its value.
    fn read(&mut self, key: &str, value: &str) -> Result<(String, &mut Option<f64>, f64), String> {
        let is_telling =
            |word: &&str| !["", "memory", "mem", "tier", "price", "cost", "of", "in", "per"].contains(word);
        let words: Vec<&str> = key.split([' ', '_', '-']).filter(is_telling).collect();
        let unknown = || {
            format!(
                "`{}` is none of cpu, fast, slow, cache and threshold, with or without `capacity` or `used`",
                key.trim()
            )
        };
        if words == ["threshold"] {
            return Ok(("threshold".into(), &mut self.threshold, share(value)?));
        }
        let is_named = |&index: &usize| {
            words.first().is_some_and(|word| *word == NAMES[index] || OTHER_NAMES[index].contains(word))
        };
        let index = (0..NAMES.len()).find(is_named).ok_or_else(unknown)?;
        let Resource { price: own_price, capacity, utilisation } = &mut self.resources[index];
        let (suffix, place, value) = match words[1..] {
            [] => ("", own_price, price(value, index)),
            ["capacity"] => (
                " capacity",
                capacity,
                if index == 0 { count(value) } else { text::size(value, UNITS[index]) },
            ),
            ["used" | "use" | "utilisation" | "utilization"] => (" used", utilisation, share(value)),
            _ => return Err(unknown()),
        };
        Ok((format!("{}{suffix}", NAMES[index]), place, value?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str =
        "cpu = 0.03\nfast = 0.5\nslow = 0.25\nthreshold = 2%\nfast used = 0.5\nslow capacity = 128\n";

    #[test]
    fn the_usual_variations_mean_the_same() {
        let wide: Vec<u8> =
            [0xfeff].into_iter().chain(PLAIN.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        for text in [
            "\u{feff}# Prices\r\n\r\n[azure]\r\nCPU:\t$0.03 per core-hour\r\nFast memory  .5/GiB/h // DRAM\r\nslow_price=2.5e-1;\r\nThreshold 0.02\r\nfast utilisation: 50 %\r\nslow-capacity = 128GB".as_bytes(),
            "resource,price\r\"vcpu\",\"0,03\"\rdram,0.5,\rnvm;0,25 €\rthreshold,2%\rdram used,50%\rcxl capacity,131072 MiB\r".as_bytes(),
            "  cpu\u{a0}= “0.03”\nfast = 512 per TiB\nslow = 6 a day\nthreshold=2 percent\nfast in use=.5\nslow capacity=0.125T".as_bytes(),
            b"cpu = \xa30.03\nfast = \x800.5\nslow = 0.25\nthreshold = 2%\nfast used = 0.5\nslow capacity = 128\n",
            b"sep=;\nresource\tprice\ncpu\t0.03\nfast\t0.5\nslow\t0.25\nthreshold\t2%\nfast used\t0.5\nslow capacity\t128",
            &wide,
        ] {
            assert_eq!(Prices::parse(text).unwrap(), Prices::parse(PLAIN.as_bytes()).unwrap(), "{}", text.escape_ascii());
        }
        assert_eq!(Prices::parse(PLAIN.as_bytes()).unwrap().resources[1].price, Some(0.5 / GIB));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (line, complaint) in [
            ("fsat = 1", "`fsat` is none of"),
            ("cache", "a number is missing"),
            ("0.1 cache", "does not start with a name"),
            ("cache = cheap", "`cheap` is not a number"),
            ("cache = nan", "`nan` is not a number"),
            ("cache -1", "negative"),
            ("cache = 1e999", "too large"),
            ("cache = 1,000", "fraction or thousands"),
            ("cache = 1.2.3", "not a number"),
            ("cache = 1 2", "`2` is no unit"),
            ("cache = 1 per week", "`week` is no unit"),
            ("cache used = 80", "not a share"),
            ("cache capacity = 0", "not a size"),
            ("DRAM = 1", "line 2 has given `fast`"),
        ] {
            let mistake = Prices::parse(format!("{PLAIN}\n{line}\n").as_bytes()).unwrap_err();
            assert!(mistake.line == 8 && mistake.text.contains(complaint), "{line}: {mistake}");
        }
        assert!(Prices::parse(b"cpu 1\nfast 1").unwrap_err().to_string().contains("no price for `slow`"));
    }
}
