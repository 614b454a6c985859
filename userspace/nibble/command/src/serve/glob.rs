//! Redis's patterns: `*`, `?`, `[a-c]`, `[^a-c]`, and a backslash before a byte that stands for itself.

/// It takes time in proportion to the product of the lengths at most.
pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // What follows the latest star, and where in the text that was last tried.
    let mut retry = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            (pattern, retry) = (rest, Some((rest, text)));
            continue;
        }
        let Some((&byte, after)) = text.split_first() else { return pattern.is_empty() };
        match (step(pattern, byte), retry) {
            (Some(rest), _) => (pattern, text) = (rest, after),
            (None, Some((rest, [_, later @ ..]))) => {
                (pattern, text, retry) = (rest, later, Some((rest, later)))
            }
            (None, _) => return false,
        }
    }
}

/// The rest of the pattern, if its first item accepts `byte`.
fn step(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (accepts, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', rest @ ..] => {
            let (has, rest) = class(rest, byte);
            (!has, rest)
        }
        [b'[', rest @ ..] => class(rest, byte),
        [b'\\', plain, rest @ ..] | [plain, rest @ ..] => (*plain == byte, rest),
    };
    accepts.then_some(rest)
}

/// Whether the class has `byte`, and what follows the class. The pattern's end closes it too.
fn class(mut pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut has = false;
    loop {
        let (one, other, rest) = match pattern {
            [b']', rest @ ..] | rest @ [] => return (has, rest),
            [b'\\', plain, rest @ ..] => (plain, plain, rest),
            [one, b'-', other, rest @ ..] => (one, other, rest),
            [plain, rest @ ..] => (plain, plain, rest),
        };
        has |= (one.min(other)..=one.max(other)).contains(&&byte);
        pattern = rest;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pattern_accepts_only_what_it_describes() {
        for (pattern, accepted, refused) in [
            ("", "", "a"),
            ("h?llo", "hallo", "hllo"),
            ("*a*b", "xaxbab", "xaxba"),
            ("a**", "a", "ba"),
            ("[a-cx]", "b", "d"),
            ("[c-a]z", "bz", "b"),
            ("[^a-c]", "d", "c"),
            (r"[\]]", "]", r"\"),
            (r"\*\", r"*\", r"a\"),
            ("[ab", "b", "["),
            (&format!("{}b", "a*".repeat(100)), &format!("{}b", "a".repeat(200)), &"a".repeat(200)),
        ] {
            let outcomes =
                [accepted, refused].map(|text| super::matches(pattern.as_bytes(), text.as_bytes()));
            assert_eq!(outcomes, [true, false], "{pattern}");
        }
    }
}
