//! What the lanes themselves wrote, through `hold.sh`. All append to one file, so its order is the
//! order of events.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub what: String,
    pub lane: String,
    pub fence: u64,
    pub pid: u32,
    pub worker: String,
    pub batch: String,
}

pub struct Record(pub Vec<Line>);

impl Record {
    pub fn parse(text: &str) -> Self {
        let line = |line: &str| {
            let [what, lane, fence, pid, worker, batch] = line.split(' ').collect::<Vec<_>>()[..]
            else {
                panic!("{line}")
            };
            let [what, lane, worker, batch] = [what, lane, worker, batch].map(String::from);
            Line {
                what,
                lane,
                fence: fence.parse().unwrap(),
                pid: pid.parse().unwrap(),
                worker,
                batch,
            }
        };
        Self(
            text.split_inclusive('\n')
                .filter_map(|whole| whole.strip_suffix('\n'))
                .map(line)
                .collect(),
        )
    }

    pub fn starts(&self) -> Vec<&Line> {
        self.0.iter().filter(|line| line.what == "start").collect()
    }

    pub fn started_lanes(&self) -> Vec<String> {
        self.starts().iter().map(|line| line.lane.clone()).collect()
    }

    /// Once a later attempt of a lane has written, an earlier one never does.
    #[track_caller]
    pub fn assert_no_overlap(&self) {
        let mut latest = BTreeMap::new();
        for line in &self.0 {
            let before = latest
                .insert((&line.batch, &line.lane), line.fence)
                .unwrap_or(0);
            assert!(
                before <= line.fence,
                "{line:?} was written after attempt {before} had begun"
            );
        }
    }

    /// Each lane started once, and the process that started is the one that ended.
    #[track_caller]
    pub fn assert_each_ran_once(&self, lanes: usize) {
        let pids = |what: &str| {
            let mut pids: Vec<_> = self
                .0
                .iter()
                .filter(|line| line.what == what)
                .map(|line| (&line.batch, &line.lane, line.pid))
                .collect();
            pids.sort();
            pids
        };
        let mut starts = pids("start");
        assert_eq!(starts, pids("end"));
        assert_eq!(starts.len(), lanes);
        starts.dedup_by_key(|(batch, lane, _)| (*batch, *lane));
        assert_eq!(starts.len(), lanes, "some lane started twice");
    }

    pub fn most_at_once(&self) -> i32 {
        let running = self.0.iter().scan(0, |running, line| {
            *running += i32::from(line.what == "start") - i32::from(line.what == "end");
            Some(*running)
        });
        running.max().unwrap_or(0)
    }
}
