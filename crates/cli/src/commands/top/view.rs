//! Turns two scrapes into a screen of rates.

use spool_text::output::{Table, or_dash, printable, size};

use super::scrape::{Scrape, Sums};

struct Interval<'a> {
    before: &'a Scrape,
    now: &'a Scrape,
}

/// Each table gets at most `rows` rows, the busiest first.
pub(super) fn render(address: &str, before: &Scrape, now: &Scrape, rows: usize) -> String {
    let interval = Interval { before, now };
    let tables = [interval.shards(rows), interval.apis(rows), interval.partitions(rows), interval.groups(rows)];
    let tables = tables.into_iter().filter(|table| table.lines().count() > 1);
    [interval.summary(address)].into_iter().chain(tables).collect::<Vec<_>>().join("\n")
}

impl Interval<'_> {
    /// Per second. A counter that has fallen belongs to a broker that has restarted.
    fn rates<const N: usize>(&self, name: &str, labels: [&str; N]) -> Sums<'_, N> {
        let (before, seconds) = (self.before.by(name, labels), (self.now.at - self.before.at).as_secs_f64());
        let rate = |key, value: f64| (value - before.get(&key).filter(|&&old| old <= value).unwrap_or(&0.0)) / seconds;
        self.now.by(name, labels).into_iter().map(|(key, value)| (key, rate(key, value))).collect()
    }

    fn rate(&self, name: &str) -> f64 {
        at(&self.rates(name, []), [])
    }

    /// The bound of the bucket that holds a quantile of a histogram, for the series whose `label` has this value.
    fn quantile(&self, name: &str, (label, value): (&str, &str), share: f64) -> String {
        let buckets = self.rates(&format!("{name}_bucket"), [label, "le"]);
        let ours = buckets.iter().filter(|(key, _)| key[0] == value);
        let ours: Vec<(f64, f64)> = ours.filter_map(|(key, &count)| Some((key[1].parse().ok()?, count))).collect();
        let wanted = share * ours.iter().map(|(_, count)| *count).fold(0.0, f64::max);
        let bounds = ours.iter().filter(|(_, count)| wanted > 0.0 && *count >= wanted).map(|(bound, _)| *bound);
        or_dash(bounds.min_by(f64::total_cmp).map(|bound| format!("≤{} ms", bound * 1000.0)))
    }

    fn summary(&self, address: &str) -> String {
        let total = |name| self.now.total(name);
        let state = if total("spool_ready") > 0.0 { "ready" } else { "NOT READY" };
        let Some(node) = self.now.by("spool_node_id", []).into_values().next() else {
            return format!("{}  {state}: starting or stopping\n", printable(address));
        };
        let controller = Some(total("spool_controller_id")).filter(|&id| id >= 0.0);
        let mut lines = format!(
            "{}  node {node}  {state}  controller {}  CPU {:.0}%  memory {} of {}\n",
            printable(address),
            or_dash(controller),
            100.0 * self.rate("process_cpu_seconds_total"),
            bytes(total("process_resident_memory_bytes")),
            bytes(total("spool_memory_limit_bytes")),
        );
        let disks = self.now.by("spool_disk_free_bytes", ["dir"]);
        if disks.is_empty() {
            return lines;
        }
        lines += &format!(
            "Partitions  {} led  {} under-replicated  {} below min ISR  {} leaderless  {} offline\n",
            total("spool_led_partitions"),
            total("spool_under_replicated_partitions"),
            total("spool_under_min_isr_partitions"),
            total("spool_leaderless_partitions"),
            total("spool_offline_replicas"),
        );
        let (commits, hits) = (self.rate("spool_commit_duration_seconds_count"), self.rate("spool_cache_hits_total"));
        let reads = hits + self.rate("spool_cache_misses_total");
        lines += &format!(
            "Commits     {commits:.0}/s of {}  sync p50 {}  p99 {}\nReads       {} from memory  sendfile {}/s\n",
            bytes(self.rate("spool_commit_bytes_total") / commits),
            self.quantile("spool_commit_duration_seconds", ("", ""), 0.5),
            self.quantile("spool_commit_duration_seconds", ("", ""), 0.99),
            or_dash((reads > 0.0).then(|| format!("{:.0}%", 100.0 * hits / reads))),
            bytes(self.rate("spool_sendfile_bytes_total")),
        );
        let disks =
            disks.iter().map(|([dir], &free)| format!("Disk        {} free in {}\n", bytes(free), printable(dir)));
        lines + &disks.collect::<String>()
    }

    fn shards(&self, rows: usize) -> String {
        let (key, cpu) = (["shard", "core"], "spool_shard_cpu_seconds_total");
        let [connections, replicas] = ["spool_shard_connections", "spool_shard_replicas"].map(|n| self.now.by(n, key));
        let rows = greatest(self.rates(cpu, key), rows).map(|(key @ [shard, core], cpu)| {
            let [connections, replicas] = [&connections, &replicas].map(|sums| at(sums, key).to_string());
            [shard.into(), core.into(), format!("{:.0}%", 100.0 * cpu), connections, replicas]
        });
        Table::new([">SHARD", ">CORE", ">CPU", ">CONNECTIONS", ">REPLICAS"], rows).to_string()
    }

    fn apis(&self, rows: usize) -> String {
        let sizes = ["spool_request_bytes_total", "spool_response_bytes_total"].map(|name| self.rates(name, ["api"]));
        let busy = greatest(self.rates("spool_request_duration_seconds_count", ["api"]), rows);
        let rows = busy.filter(|(_, rate)| *rate > 0.0).map(|([api], rate)| {
            let [p50, p99] = [0.5, 0.99].map(|q| self.quantile("spool_request_duration_seconds", ("api", api), q));
            let [taken, given] = sizes.each_ref().map(|sizes| bytes(at(sizes, [api])));
            [api.into(), format!("{rate:.1}"), p50, p99, taken, given]
        });
        Table::new(["API", ">REQUESTS/s", ">P50", ">P99", ">IN/s", ">OUT/s"], rows).to_string()
    }

    fn partitions(&self, rows: usize) -> String {
        let (name, key) = ("spool_partition_high_watermark", ["topic", "partition"]);
        // A partition whose lead has just come to this broker has no rate yet.
        let (known, mut rates) = (self.before.by(name, key), self.rates(name, key));
        rates.retain(|key, rate| *rate > 0.0 && known.contains_key(key));
        let sizes = self.now.by("spool_partition_size_bytes", ["topic", "partition", "core", "dir"]);
        let rows = greatest(rates, rows).filter_map(|([topic, partition], rate)| {
            let (&[_, _, core, dir], &size) = sizes.range([topic, partition, "", ""]..).next()?;
            Some([format!("{topic}-{partition}"), format!("{rate:.0}"), bytes(size), core.into(), dir.into()])
        });
        Table::new(["PARTITION", ">RECORDS/s", ">SIZE", ">CORE", "DISK"], rows).to_string()
    }

    fn groups(&self, rows: usize) -> String {
        let lags = greatest(self.now.by("spool_group_lag_records", ["group", "topic"]), rows);
        let rows = lags.map(|([group, topic], lag)| [format!("{group:.48}"), topic.into(), lag.to_string()]);
        Table::new(["GROUP", "TOPIC", ">LAG"], rows).to_string()
    }
}

fn at<'a, const N: usize>(sums: &Sums<'a, N>, key: [&'a str; N]) -> f64 {
    sums.get(&key).copied().unwrap_or(0.0)
}

fn greatest<const N: usize>(sums: Sums<'_, N>, count: usize) -> impl Iterator<Item = ([&str; N], f64)> {
    let mut all: Vec<_> = sums.into_iter().collect();
    all.sort_by(|a, b| b.1.total_cmp(&a.1));
    all.into_iter().take(count)
}

fn bytes(count: f64) -> String {
    size(count as i64)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    fn page(fast: u32, all: u32, offset: u32) -> String {
        format!(
            r#"spool_build_info 1
spool_node_id 3
spool_request_duration_seconds_bucket{{api="Produce",le="0.001"}} {fast}
spool_request_duration_seconds_bucket{{api="Produce",le="0.01"}} {all}
spool_request_duration_seconds_bucket{{api="Produce",le="+Inf"}} {all}
spool_request_duration_seconds_count{{api="Produce"}} {all}
spool_partition_high_watermark{{topic="idle",partition="0"}} 7
spool_partition_high_watermark{{topic="busy",partition="1"}} {offset}
spool_partition_size_bytes{{topic="busy",partition="1",core="5",dir="/b"}} 2048
spool_partition_size_bytes{{topic="busy",partition="10",core="4",dir="/a"}} 1
spool_group_lag_records{{group="a\nb",topic="busy",partition="1"}} 30
spool_group_lag_records{{group="a\nb",topic="busy",partition="10"}} 12
"#
        )
    }

    #[test]
    fn rates_and_quantiles_are_those_of_the_interval() {
        let start = Instant::now();
        let before = Scrape::parse(start, &page(0, 1000, 100)).unwrap();
        let now = Scrape::parse(start + Duration::from_secs(2), &page(90, 1100, 700)).unwrap();
        let view = render("here", &before, &now, 5);
        let lines: Vec<_> = view.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        for expected in ["Produce 50.0 ≤1 ms ≤10 ms 0 B 0 B", "busy-1 300 2.0 KiB 5 /b", r"a\nb busy 42"] {
            assert!(lines.iter().any(|line| line == expected), "{expected} is not in\n{view}");
        }
        assert!(!view.contains("idle") && view.contains("node 3  NOT READY"), "{view}");
    }
}
