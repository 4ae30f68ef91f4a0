//! A plan, as it is printed.

use spool_text::units::{format_bytes, format_count};

use super::sizing::{Need, Resource, Usage};
use super::{Answer, Target};
use crate::analysis::output::{format_rate, printable, table};

impl Resource {
    fn name(self) -> &'static str {
        match self {
            Self::Cores => "cores",
            Self::Memory => "memory",
            Self::DiskSpace => "disk space",
            Self::DiskBandwidth => "disk bandwidth",
            Self::NetworkIn => "network in",
            Self::NetworkOut => "network out",
        }
    }

    fn format(self, amount: f64) -> String {
        match self {
            Self::Cores => format!("{amount:.2}"),
            Self::Memory | Self::DiskSpace => format_bytes(amount as u64),
            Self::DiskBandwidth => format!("{}/s", format_bytes(amount as u64)),
            Self::NetworkIn | Self::NetworkOut => format!("{:.2} Gbit/s", amount * 8.0 / 1e9),
        }
    }
}

pub fn describe(target: &Target, answer: &Answer) -> String {
    let plan = &answer.plan;
    let limit = match plan.limiting_resource.name() {
        name if plan.brokers_set_by_replication => format!("the replication factor, then {name}"),
        name => name.to_owned(),
    };
    let basis = if plan.extrapolated.is_empty() { "within their range" } else { "extrapolated as listed below" };
    let down_note = match plan.brokers_down {
        0 => String::new(),
        down => format!(", and the figures per broker are with {down} down"),
    };
    let mut text = format!(
        "Target            {} of {} bytes, kept {:.1} hours, replication factor {}, readers {}, headroom {:.0}%\n\
         Measured runs     {}, {basis}\n\n\
         Brokers           {}{down_note}\nCores per broker  {}\nPartitions        {}\nLimited by        {limit}\n\n",
        format_rate(target.rate as f64),
        plan.size,
        target.retention.as_secs_f64() / 3_600.0,
        target.replication_factor,
        target.readers,
        target.headroom * 100.0,
        plan.runs_used,
        format_count(plan.brokers),
        plan.cores_per_broker,
        format_count(plan.partitions),
    );
    let row = |need: &Need| {
        let amounts = [need.cluster, need.per_broker, need.available_per_broker];
        let [cluster, each, available] = amounts.map(|amount| need.resource.format(amount));
        let mark = if need.resource == plan.limiting_resource { "limiting" } else { "" };
        let share = format!("{:.0}%", need.share() * 100.0);
        [need.resource.name().to_owned(), cluster, each, available, share, mark.to_owned()]
    };
    let rows: Vec<_> = plan.needs.iter().map(row).collect();
    text += &table(["With headroom", "cluster", "per broker", "a broker has", "share", ""], &rows);
    if let Some(measured) = &answer.measured {
        text += &format!("\n{}", check(&plan.predicted, measured));
    }
    for (heading, lines) in [("Extrapolated", &plan.extrapolated), ("Notes", &plan.notes)] {
        if !lines.is_empty() {
            text += &format!("\n{heading}:\n");
            text.extend(lines.iter().map(|line| format!("- {}\n", printable(line))));
        }
    }
    text
}

fn check(predicted: &Usage, measured: &Usage) -> String {
    let rows = [
        (Resource::Cores, predicted.cpu_cores, measured.cpu_cores),
        (Resource::Memory, predicted.memory_bytes, measured.memory_bytes),
        (Resource::DiskBandwidth, predicted.disk_write_bytes_per_second, measured.disk_write_bytes_per_second),
    ]
    .map(|(resource, predicted, measured)| {
        let error = format!("{:+.0}%", (predicted / measured - 1.0) * 100.0);
        [resource.name().to_owned(), resource.format(predicted), resource.format(measured), error]
    });
    table(["In use", "predicted", "measured", "error"], &rows)
}
