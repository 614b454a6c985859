//! Which tests the command line selects.

const PARTS: &[&str] = &[
    "ash",
    "bash",
    "bench",
    "bombs",
    "boot",
    "busybox",
    "c",
    "chaos",
    "composed",
    "crash",
    "damage",
    "devices",
    "disk",
    "ept",
    "exec",
    "files",
    "gdb",
    "home",
    "host",
    "kill",
    "linux",
    "net",
    "new",
    "nibble",
    "linked",
    "npt",
    "openposix",
    "pipeline",
    "ports",
    "resume",
    "runner",
    "security",
    "shell",
    "spaces",
    "store",
    "tiers",
    "travel",
    "tutorial",
];

/// `PART`, `PART/TEXT` or `TEXT`. Naming a part spares the others from being built.
pub struct Filter<'a> {
    part: Option<&'a str>,
    text: &'a str,
}

impl<'a> Filter<'a> {
    pub fn new(filter: Option<&'a str>) -> Self {
        let filter = filter.unwrap_or_default();
        match filter.split_once('/').unwrap_or((filter, "")) {
            (part, text) if PARTS.contains(&part) => Self { part: Some(part), text },
            _ => Self { part: None, text: filter },
        }
    }

    /// The text that names in `part` must hold, unless that part is left out.
    pub fn within(&self, part: &str) -> Option<&str> {
        self.part.is_none_or(|chosen| chosen == part).then_some(self.text)
    }

    pub fn selects(&self, name: &str) -> bool {
        name.split_once('/')
            .is_some_and(|(part, rest)| self.within(part).is_some_and(|text| rest.contains(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_picks_a_part_or_some_text_or_both() {
        let names = ["npt/posix/exec::script", "npt/native/ties", "exec/status", "linux/posix/exec::script"];
        let picks = |filter| names.map(|name| u8::from(Filter::new(filter).selects(name)));
        assert_eq!(picks(None), [1, 1, 1, 1]);
        assert_eq!(picks(Some("exec")), [0, 0, 1, 0]);
        assert_eq!(picks(Some("posix/exec")), [1, 0, 0, 1]);
        assert_eq!(picks(Some("npt/ties")), [0, 1, 0, 0]);
        assert_eq!(picks(Some(names[0])), [1, 0, 0, 0]);
    }
}
