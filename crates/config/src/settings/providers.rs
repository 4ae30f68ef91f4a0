//! Fills in references such as `${file:/etc/spool/secrets.properties:password}`, as Kafka's `config.providers` do.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use regex_lite::Regex;
use spool_text::file as text_file;

use super::given::broker_key;
use super::kind::list_items;
use super::sources::Written;

pub(super) const PROVIDERS: &str = "config.providers";
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";

struct Provider {
    source: Source,
    /// `None` allows all.
    allowed_paths: Option<String>,
    allowed_variables: Option<Regex>,
}

enum Source {
    File,
    Directory,
    Environment,
}

/// Takes the providers' own settings out of `all`, and fills in the others. A reference that stays unfilled is an
/// error, since its text would otherwise become a password.
pub(super) fn fill_in(all: &mut BTreeMap<String, Written>, environment: &[(OsString, OsString)]) -> Result<()> {
    let own: BTreeMap<_, _> = all.extract_if(.., |name, _| name.starts_with(PROVIDERS)).collect();
    let names = own.get(PROVIDERS).into_iter().flat_map(|written| list_items(&written.value));
    let providers =
        names.map(|name| Ok((name, Provider::configure(name, &own)?))).collect::<Result<BTreeMap<_, _>>>()?;
    let references = Regex::new(r"\$\{([^}]*)\}").expect("the pattern is valid");
    for (name, Written { value, place }) in all {
        let (mut filled, mut rest) = (String::new(), 0);
        for found in references.find_iter(value) {
            let reference = found.as_str();
            let text = match reference[2..reference.len() - 1].split_once(':') {
                Some((provider, target)) => match providers.get(provider) {
                    Some(provider) => provider.look_up(target, environment),
                    None => Err(anyhow::anyhow!("{PROVIDERS} does not list {provider}")),
                },
                // In a setting that is not secret, `${...}` may be a group of a regular expression.
                None if !broker_key(name).is_some_and(|key| key.kind.is_secret()) => continue,
                None => Err(anyhow::anyhow!("it names no provider, as in ${{env:NAME}}")),
            };
            filled += &value[rest..found.start()];
            filled += &text.with_context(|| format!("{place}: cannot fill in {reference} in {name}"))?;
            rest = found.end();
        }
        *value = (filled + &value[rest..]).trim().to_owned();
    }
    Ok(())
}

impl Provider {
    fn configure(name: &str, own: &BTreeMap<String, Written>) -> Result<Self> {
        let key = |suffix| format!("{PROVIDERS}.{name}.{suffix}");
        let get = |suffix| own.get(&key(suffix)).map(|written| written.value.clone()).filter(|it| !it.is_empty());
        let source = match get("class").as_deref().and_then(|class| class.strip_prefix(PACKAGE)) {
            Some("FileConfigProvider") => Source::File,
            Some("DirectoryConfigProvider") => Source::Directory,
            Some("EnvVarConfigProvider") => Source::Environment,
            _ => bail!(
                "{} must be {PACKAGE}FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider",
                key("class")
            ),
        };
        let pattern = get("param.allowlist.pattern").map(|pattern| Regex::new(&format!("^(?:{pattern})$")));
        let allowed_variables = pattern.transpose().with_context(|| key("param.allowlist.pattern"))?;
        Ok(Self { source, allowed_paths: get("param.allowed.paths"), allowed_variables })
    }

    /// `target` is `PATH:KEY`, or for the environment a name.
    fn look_up(&self, target: &str, environment: &[(OsString, OsString)]) -> Result<String> {
        let (path, key) = target.split_once(':').unwrap_or(("", target));
        match self.source {
            Source::Environment => {
                ensure!(path.is_empty(), "a variable has no path");
                let is_allowed = self.allowed_variables.as_ref().is_none_or(|allowed| allowed.is_match(key));
                ensure!(is_allowed, "allowlist.pattern does not allow that variable");
                let (_, value) = environment.iter().find(|(name, _)| name == key).context("the variable is not set")?;
                Ok(value.to_str().context("the variable is not UTF-8 text")?.to_owned())
            }
            _ if path.is_empty() => bail!("it lacks a path, as in ${{PROVIDER:PATH:KEY}}"),
            Source::File => {
                let properties = text_file::properties(&self.read(Path::new(path))?)?;
                Ok(properties.into_iter().rfind(|it| it.name == key).context("the file has no such key")?.value)
            }
            Source::Directory => {
                ensure!(!key.contains('/'), "its key must be the name of a file in that directory");
                Ok(self.read(&Path::new(path).join(key))?.trim_end_matches(['\r', '\n']).to_owned())
            }
        }
    }

    fn read(&self, path: &Path) -> Result<String> {
        let real = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
        let holds_it = |allowed| Path::new(allowed).canonicalize().is_ok_and(|allowed| real.starts_with(allowed));
        let is_allowed = self.allowed_paths.as_ref().is_none_or(|paths| list_items(paths).any(holds_it));
        ensure!(is_allowed, "allowed.paths does not allow {}", path.display());
        text_file::read(&real).with_context(|| format!("cannot read {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use crate::settings::{Settings, Sources};

    fn rack(value: &str, more: &[&str]) -> Result<String, String> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("secrets"), "\u{feff}zone = north\r\n").unwrap();
        std::fs::write(directory.path().join("row"), "7\n").unwrap();
        let classes = [("f", "File"), ("d", "Directory"), ("e", "EnvVar")];
        let classes = classes
            .map(|(name, class)| format!("config.providers.{name}.class={}{class}ConfigProvider", super::PACKAGE));
        let pairs = ["config.providers=f, d, e".to_owned(), format!("broker.rack={value}")].into_iter().chain(classes);
        let pairs = pairs.chain(more.iter().map(|pair| pair.to_string()));
        let overrides = pairs.map(|pair| pair.replace("DIR", directory.path().to_str().unwrap())).collect();
        let environment = vec![("SLOT".into(), "${e:SLOT}".into())];
        let loaded = Settings::load(&Sources { overrides, environment, ..Sources::default() });
        loaded.map(|(settings, _)| settings.rack.unwrap()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn each_provider_fills_in_once() {
        assert_eq!(rack("${f:DIR/secrets:zone}-${d:DIR:row}-${e:SLOT}", &[]).unwrap(), "north-7-${e:SLOT}");
        assert_eq!(rack("${d:DIR:row}", &["config.providers.d.param.allowed.paths=/none,DIR"]).unwrap(), "7");
    }

    #[test]
    fn a_reference_that_stays_unfilled_stops_the_start() {
        for (value, more, expected) in [
            ("${f:DIR/secrets:zone}", "config.providers=", "does not list f"),
            ("${f:DIR/secrets:other}", "num.partitions=1", "no such key"),
            ("${f:DIR/missing:zone}", "num.partitions=1", "cannot read"),
            ("${d:DIR:../row}", "num.partitions=1", "a file in that directory"),
            ("${e:UNSET}", "num.partitions=1", "not set"),
            ("${e:SLOT}", "config.providers.e.param.allowlist.pattern=S", "allowlist.pattern"),
            ("${d:DIR:row}", "config.providers.d.param.allowed.paths=DIR/secrets", "allowed.paths"),
            ("a", "config.providers.f.class=com.example.Vault", "config.providers.f.class must be"),
            ("a", "sasl.jaas.config=Module required user_admin=\"${PASSWORD}\";", "names no provider"),
        ] {
            let error = rack(value, &[more]).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
