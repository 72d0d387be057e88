//! Counts what a probe with `event` sees, and spaces out its Events.

use std::time::Duration;

use super::Notice;

const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Events {
    pub total: u64,
    /// Whether to make one of what happened before the probe started, which an earlier agent of this boot may have
    /// done. `None` until the Node is known, and until then none is made.
    pub wants_old: Option<bool>,
    fresh: Option<Notice>,
    old: Option<Notice>,
    /// When the last Event was made, and the pause after it.
    last: Option<(Duration, Duration)>,
}

impl Events {
    pub fn count(&mut self, message: String, is_old: bool) {
        let waiting = if is_old { &mut self.old } else { &mut self.fresh };
        *waiting = Some(Notice { message, count: waiting.as_ref().map_or(1, |notice| notice.count + 1) });
        self.total += 1;
    }

    /// The Event that is due. The pause doubles for as long as they keep coming.
    pub fn take(&mut self, now: Duration) -> Option<Notice> {
        let wants_old = self.wants_old?;
        let pause = match self.last {
            Some((made, pause)) if now < made + pause => return None,
            Some((made, pause)) if now < made + pause + LONGEST_PAUSE => LONGEST_PAUSE.min(pause * 2),
            _ => SHORTEST_PAUSE,
        };
        let notice = self.old.take().filter(|_| wants_old).or_else(|| self.fresh.take())?;
        self.last = Some((now, pause));
        Some(notice)
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.last.filter(|_| self.fresh.is_some()).map(|(made, pause)| made + pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_makes_ever_fewer_events_and_none_of_it_goes_uncounted() {
        let mut events = Events { wants_old: Some(false), ..Events::default() };
        let second = |second| {
            if second < 2000 || second == 4000 || second == 4001 {
                events.count(String::new(), false);
            }
            events.take(Duration::from_secs(second)).map(|notice| (second, notice.count))
        };
        let (times, counts): (Vec<_>, Vec<_>) = (0..5000).filter_map(second).unzip();
        assert_eq!(times, [0, 10, 30, 70, 150, 310, 630, 1230, 1830, 2430, 4000, 4010]);
        assert_eq!((counts.iter().sum::<u64>(), events.total), (2002, 2002));
    }
}
