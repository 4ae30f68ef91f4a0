//! A run's flags as they were typed, so that each trial can replace some of them.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::bail;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, CommandFactory, FromArgMatches};

use crate::args::RunArgs;
use crate::local::Placement;

/// Flags that take `KEY=VALUE`, and that add to each other when repeated.
const SETTING_FLAGS: [&str; 2] = ["topic-config", "broker-set"];

/// Accepts every flag of a run. Each entry is a flag's long name, and its value if it takes one.
#[derive(Clone, Debug, Default)]
pub struct RunFlags(Vec<(String, Option<OsString>)>);

impl RunFlags {
    /// Gives a flag a new value. A switch takes `true` or `false`; `FLAG:KEY` names one setting of a setting flag.
    pub fn set(&mut self, name: &str, value: &str) -> anyhow::Result<()> {
        let (name, key) = name.split_once(':').map_or((name, None), |(name, key)| (name, Some(key)));
        let command = RunArgs::command();
        let Some(flag) = command.get_arguments().find(|flag| flag.get_long() == Some(name)) else {
            bail!("a run has no flag --{name}; see `loadgen --help`");
        };
        let value = match key {
            Some(key) if SETTING_FLAGS.contains(&name) => format!("{key}={value}"),
            Some(_) => bail!("only {} take a setting's name after a colon", SETTING_FLAGS.join(" and ")),
            None => value.to_owned(),
        };
        let replaced = match value.split_once('=') {
            Some((key, _)) if SETTING_FLAGS.contains(&name) => format!("{key}="),
            _ => String::new(),
        };
        let is_replaced = |old: &OsString| old.as_encoded_bytes().starts_with(replaced.as_bytes());
        self.0.retain(|(known, old)| known != name || old.as_ref().is_some_and(|old| !is_replaced(old)));
        match (takes_value(flag), value.as_str()) {
            (true, _) => self.0.push((name.to_owned(), Some(value.into()))),
            (false, "true") => self.0.push((name.to_owned(), None)),
            (false, "false") => {}
            (false, _) => bail!("--{name} is a switch, so its values are true and false, not `{value}`"),
        }
        Ok(())
    }

    /// The flags, parsed as for a single run.
    pub fn parse(&self) -> anyhow::Result<RunArgs> {
        let flags = self.0.iter().map(|(name, value)| {
            let mut flag = OsString::from(format!("--{name}"));
            if let Some(value) = value {
                flag.push("=");
                flag.push(value);
            }
            flag
        });
        RunArgs::from_flags(flags)
    }

    /// The arguments of trial `number`. Its name follows the user's label, and its interval log gets the number.
    pub fn trial(&self, number: usize, name: &str) -> anyhow::Result<RunArgs> {
        let mut args = self.parse()?;
        args.validate()?;
        Placement::choose(&args)?;
        args.json = None;
        args.label = Some(args.label.map_or_else(|| name.to_owned(), |label| format!("{label} {name}")));
        args.hdr_log = args.hdr_log.map(|path| numbered(path, number));
        Ok(args)
    }
}

fn numbered(path: PathBuf, number: usize) -> PathBuf {
    let mut extension = OsString::from(number.to_string());
    if let Some(old) = path.extension() {
        extension.push(".");
        extension.push(old);
    }
    path.with_extension(extension)
}

fn takes_value(flag: &Arg) -> bool {
    flag.get_action().takes_values()
}

impl Args for RunFlags {
    fn augment_args(command: Command) -> Command {
        command.args(RunArgs::command().get_arguments().cloned()).args_override_self(true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for RunFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut typed = Vec::new();
        for flag in RunArgs::command().get_arguments() {
            let id = flag.get_id().as_str();
            if let (Some(name), Some(ValueSource::CommandLine)) = (flag.get_long(), matches.value_source(id)) {
                let values = matches.get_raw(id).into_iter().flatten();
                typed.extend(values.map(|value| (name.to_owned(), takes_value(flag).then(|| value.to_owned()))));
            }
        }
        // The command line has already put the workload file's flags among these.
        typed.retain(|(name, _)| name != "workload");
        Ok(Self(typed))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::parse;

    #[test]
    fn typed_flags_survive_and_are_replaced_one_by_one() {
        let typed = "-b a:1,b:2 --size 1KiB --cold --group --topic-config x=1 --topic-config y=1 --hdr-log run.hlog";
        let mut flags: RunFlags = parse(&typed.split(' ').collect::<Vec<_>>());
        let before = flags.parse().unwrap();
        assert_eq!((before.brokers.len(), before.workload.cold, before.workload.group), (2, true, Some(String::new())));

        for (name, value) in [("brokers", "c:3"), ("cold", "false"), ("topic-config:y", "2")] {
            flags.set(name, value).unwrap();
        }
        let after = flags.trial(7, "seventh").unwrap();
        assert_eq!(after.brokers, ["c:3"]);
        assert_eq!((after.workload.size, after.workload.cold), (1024, false));
        assert_eq!(after.topic_config, [("x".into(), "1".into()), ("y".into(), "2".into())]);
        assert_eq!(after.hdr_log, Some("run.7.hlog".into()));
    }

    #[test]
    fn a_core_that_is_not_there_is_refused_before_any_trial_runs() {
        let flags: RunFlags = parse(&["--cores", "60000"]);
        assert!(flags.trial(1, "first").unwrap_err().to_string().contains("core 60000"));
    }
}
