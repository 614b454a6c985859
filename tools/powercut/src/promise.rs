//! What a scenario has promised at some moment, and whether a recovered machine keeps it.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use anyhow::{Result, bail};
use licorice_image::Census;

/// The most characters of a state that a message shows.
const SHOWN: usize = 600;

/// What a scenario's observer returns.
pub trait State: Any + Debug + Send + Sync {}

impl<T: Any + Debug + Send + Sync> State for T {}

type Test = Box<dyn Fn(&dyn Any) -> bool + Send + Sync>;

/// One way in which a crash may turn out.
pub struct Outcome {
    pub accepts: Test,
    /// What `accepts` wants, for messages.
    pub wanted: Arc<dyn State>,
    /// The objects that there may be, each with the most ties that it may have.
    pub census: Census,
}

/// Any one of these outcomes keeps the promise.
#[derive(Clone, Default)]
pub struct Promise(pub Vec<Arc<Outcome>>);

impl Promise {
    pub fn of(outcome: Outcome) -> Self {
        Self(vec![Arc::new(outcome)])
    }

    pub fn or(&self, other: &Self) -> Self {
        Self([&self.0[..], &other.0].concat())
    }

    /// Adds to `census` all that any of the outcomes allows.
    pub fn widen(&self, mut census: Census) -> Census {
        for (&id, &ties) in self.0.iter().flat_map(|outcome| &outcome.census) {
            census.entry(id).and_modify(|most| *most = ties.max(*most)).or_insert(ties);
        }
        census
    }

    pub fn judge(&self, state: &dyn State, census: &Census) -> Result<()> {
        let mut leak = None;
        for outcome in self.0.iter().filter(|outcome| (outcome.accepts)(state)) {
            leak = census.iter().find(|&(id, ties)| outcome.census.get(id).is_none_or(|most| ties > most));
            if leak.is_none() {
                return Ok(());
            }
        }
        let found = format!("{state:?}");
        if let Some((id, ties)) = leak {
            bail!("object {id} or one of its {ties} ties has leaked, in the state {}", excerpt(&found, 0));
        }
        let compare = |outcome: &Arc<Outcome>| {
            let wanted = format!("{:?}", outcome.wanted);
            let same =
                found.chars().zip(wanted.chars()).take_while(|(found, wanted)| found == wanted).count();
            format!("\npromised {}\n   found {}", excerpt(&wanted, same), excerpt(&found, same))
        };
        bail!("a promise is broken{}", self.0.iter().map(compare).collect::<Vec<_>>().join("\nor else"))
    }
}

/// The part of a long text around its character number `middle`.
fn excerpt(text: &str, middle: usize) -> String {
    let start = middle.saturating_sub(SHOWN / 2);
    let dots = |is_cut| if is_cut { "..." } else { "" };
    let part: String = text.chars().skip(start).take(SHOWN).collect();
    format!("{}{part}{}", dots(start > 0), dots(text.chars().count() > start + SHOWN))
}
