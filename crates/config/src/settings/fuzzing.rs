//! The entry point for the fuzz target.

use std::net::IpAddr;
use std::path::Path;

use spool_text::file as text_file;

use super::{Settings, list_items, sources};

/// Loads the contents of a `server.properties`, and returns the names and values that were taken.
///
/// Settings that would have it open another file or look up a host are left out.
pub fn load_settings(file: &[u8]) -> Result<Vec<(String, String)>, String> {
    let load = || {
        let mut written = sources::in_file(&text_file::decode(file), Path::new("server.properties"))?;
        let is_address = |item: &str| item.rsplit_once(':').is_none_or(|(host, _)| host.parse::<IpAddr>().is_ok());
        written.retain(|name, it| {
            !name.ends_with(".location") && (!name.ends_with(".overrides") || list_items(&it.value).all(is_address))
        });
        Settings::resolve(&written)
    };
    let given = load().map_err(|error| format!("{error:#}"))?.0.given;
    Ok(given.names().filter_map(|name| Some((name.to_owned(), given.get(name)?.to_owned()))).collect())
}
