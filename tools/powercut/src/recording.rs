//! One run of a machine, and the points at which it can crash.
//!
//! Between two fences the set of possible states only grows. So a cut just before each fence, and one wherever a
//! promise ends, cover every moment of the run.

use std::sync::Arc;

use licorice_image::{Agent, Event};

use crate::promise::{Promise, State};

/// The events from the end of the last period, during which one promise holds.
pub struct Period {
    pub end: usize,
    pub promise: Promise,
    /// The next period starts with a stricter promise, so this one's end is not worth a cut.
    pub is_step: bool,
}

/// A moment at which to crash.
pub struct Point {
    /// How many events have happened.
    pub position: usize,
    pub period: usize,
    pub can_cut: bool,
    /// The kernel is not running. It finishes its call even if the program is killed.
    pub can_kill: bool,
    /// Something has just been acknowledged.
    pub is_end: bool,
}

pub struct Recording {
    pub events: Vec<Event>,
    pub periods: Vec<Period>,
    pub points: Vec<Point>,
    /// What the observer found after each observed step.
    pub answers: Vec<Arc<dyn State>>,
}

impl Recording {
    pub fn new(events: Vec<Event>, periods: Vec<Period>, answers: Vec<Arc<dyn State>>) -> Self {
        let (mut points, mut start) = (Vec::new(), 0);
        for (period, &Period { end, is_step, .. }) in periods.iter().enumerate() {
            for position in start..end {
                let event = &events[position];
                let can_cut = matches!(event, Event::Fence { .. });
                let can_kill = match event.agent() {
                    Agent::Program => can_cut,
                    Agent::Kernel => position > 0 && events[position - 1].agent() == Agent::Program,
                };
                if can_cut || can_kill {
                    points.push(Point { position, period, can_cut, can_kill, is_end: false });
                }
            }
            if !is_step {
                points.push(Point { position: end, period, can_cut: true, can_kill: true, is_end: true });
            }
            start = end;
        }
        Self { events, periods, points, answers }
    }
}
