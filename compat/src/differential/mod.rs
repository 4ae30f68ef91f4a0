//! Sends the same requests to Spool and to Apache Kafka, in every version that Spool offers, and compares the answers.

mod answer;
mod cases;
mod known;
mod probe;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, ensure};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};

use self::answer::Answer;
use self::cases::{CASES, Case};
use self::known::KNOWN;
use self::probe::Probe;
use crate::Broker;

/// What one broker answered, by API, label and version.
type Transcript = BTreeMap<(String, String, i16), Answer>;

/// The outcome of sending every case to two brokers.
pub struct Comparison {
    /// The versions that were tried, by the name of their API.
    pub apis: BTreeMap<String, RangeInclusive<i16>>,
    answers: usize,
    /// Each place that differs, and for each pair of answers the versions that gave it.
    differences: BTreeMap<String, BTreeMap<(String, String), Vec<i16>>>,
}

impl Comparison {
    /// Fails if `ours` offers an API that has no case, or a version in which the case sends nothing.
    pub fn run(ours: &Broker, theirs: &Broker) -> Result<Self> {
        let plan = plan(ours)?;
        let (ours, theirs) = std::thread::scope(|scope| {
            let theirs = scope.spawn(|| transcribe(theirs, &plan));
            (transcribe(ours, &plan), theirs.join().expect("a case failed"))
        });
        let (ours, theirs) = (ours?, theirs?);

        let mut differences = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        let asked: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
        for question @ (api, label, version) in asked.iter().copied() {
            for found in Answer::mismatches(ours.get(question), theirs.get(question), &format!("{api}: {label}: ")) {
                differences
                    .entry(found.path)
                    .or_default()
                    .entry((found.ours, found.theirs))
                    .or_default()
                    .push(*version);
            }
        }
        let apis = plan.into_iter().map(|(key, _, versions)| (format!("{key:?}"), versions)).collect();
        Ok(Self { apis, answers: asked.len(), differences })
    }

    /// One paragraph for each place in which the answers differ, unless `excuse` accepts the place.
    pub fn report(&self, excuse: impl Fn(&str) -> bool) -> String {
        let mut report = String::new();
        for (place, answers) in self.differences.iter().filter(|(place, _)| !excuse(place)) {
            for ((ours, theirs), versions) in answers {
                let _ = writeln!(report, "{place} in {versions:?}\n    Spool: {ours:.300}\n    Kafka: {theirs:.300}");
            }
        }
        report
    }

    /// Fails on a difference that is not listed as known, and on a listed one that is gone.
    pub fn judge(&self) -> Result<String> {
        let report = self.report(|place| KNOWN.iter().any(|pattern| known::matches(pattern, place)));
        ensure!(report.is_empty(), "the brokers differ:\n{report}");
        let is_gone = |pattern: &&&str| !self.differences.keys().any(|place| known::matches(pattern, place));
        let gone: Vec<_> = KNOWN.iter().filter(is_gone).collect();
        ensure!(gone.is_empty(), "these are listed as known differences, but the brokers agree: {gone:#?}");
        let versions: usize = self.apis.values().map(|versions| versions.len()).sum();
        Ok(format!("{} answers in {versions} versions of {} APIs", self.answers, self.apis.len()))
    }
}

type Plan = Vec<(ApiKey, Vec<Case>, RangeInclusive<i16>)>;

fn plan(broker: &Broker) -> Result<Plan> {
    let mut plan = Vec::new();
    for api in broker.connect()?.send_version(&ApiVersionsRequest::default(), 0)?.api_keys {
        let key = ApiKey::try_from(api.api_key).map_err(|()| anyhow!("API {} is unknown", api.api_key))?;
        let place =
            CASES.iter().position(|(known, _)| *known == key).with_context(|| format!("{key:?} has no case"))?;
        let cases = CASES.iter().filter(|(known, _)| *known == key).map(|(_, case)| *case).collect();
        plan.push((place, (key, cases, api.min_version..=api.max_version)));
    }
    plan.sort_by_key(|(place, _)| *place);
    Ok(plan.into_iter().map(|(_, step)| step).collect())
}

fn transcribe(broker: &Broker, plan: &Plan) -> Result<Transcript> {
    let mut transcript = Transcript::new();
    for (key, cases, versions) in plan {
        for version in versions.clone() {
            let mut probe = Probe::new(broker, *key, version);
            cases.iter().for_each(|case| case(&mut probe));
            let answers = probe.finish().with_context(|| format!("{key:?} {version} has no case"))?;
            transcript
                .extend(answers.into_iter().map(|(label, answer)| ((format!("{key:?}"), label, version), answer)));
        }
    }
    Ok(transcript)
}
