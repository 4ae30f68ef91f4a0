//! `spool user`.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde::Serialize;
use serde_json::json;
use spool_auth::{Mechanism, Scram, SecurityFlags, random_bytes};
use spool_client::{ClientError, Cluster, Route};
use spool_protocol::{only, text};
use spool_text::output::{Table, printable};

use super::{Common, without_user_prefix};

const MAX_PASSWORD_BYTES: usize = 4096;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  spool user set alice --command-config admin.properties
  spool user list --command-config admin.properties")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Create a SCRAM user, or change one's password, which is read from standard input
    #[command(visible_alias = "create")]
    #[command(after_help = "Examples:\n  spool user set alice\n  spool user set alice --password-file alice.txt")]
    Set {
        /// The user's name, without `User:`
        user: String,
        /// Take the new password from this file's first line
        #[arg(long, value_name = "FILE")]
        password_file: Option<PathBuf>,
        /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: both]
        #[arg(long, value_name = "NAME", value_parser = parse_scram)]
        mechanism: Option<Scram>,
        /// Rounds of hashing
        #[arg(long, value_name = "COUNT", default_value_t = *Scram::ITERATIONS.start(), value_parser = parse_iterations)]
        iterations: u32,
    },
    /// List the SCRAM users
    #[command(after_help = "Example:\n  spool user list --json | jq -r '.[].user'")]
    List,
    /// Delete a SCRAM user. Connections that have logged in stay open, and the user's ACLs remain
    #[command(after_help = "Example:\n  spool user delete alice")]
    Delete {
        /// The user's name, without `User:`
        user: String,
        /// Succeed if there is no such user
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(Serialize)]
struct Listed {
    user: String,
    mechanism: &'static str,
    iterations: i32,
    #[serde(skip)]
    code: i8,
}

pub fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let (mut cluster, output) = (common.connect()?, common.output());
    match action {
        Action::Set { user, password_file, mechanism, iterations } => {
            ensure!(without_user_prefix(&user) == user, "give the name alone; `User:` in front is for ACLs");
            let password = match password_file {
                Some(path) => SecurityFlags::read_password(&path)?,
                None => ask_for_password()?,
            };
            let mechanisms = mechanism.map_or(Scram::ALL.to_vec(), |scram| vec![scram]);
            for &scram in &mechanisms {
                let salt = Scram::salt_from(&random_bytes());
                let new = ScramCredentialUpsertion::default()
                    .with_name(text(&user))
                    .with_mechanism(scram as i8)
                    .with_iterations(iterations as i32)
                    .with_salted_password(scram.salted_password(&password, &salt, iterations).into())
                    .with_salt(salt.into());
                alter(&mut cluster, &AlterUserScramCredentialsRequest::default().with_upsertions(vec![new]))
                    .with_context(|| format!("cannot set the {} password of {user:?}", scram.name()))?;
            }
            let names: Vec<_> = mechanisms.into_iter().map(Scram::name).collect();
            let summary = format!("Set the password of {} for {}.", printable(&user), names.join(" and "));
            output.print(&json!({ "user": user, "mechanisms": names }), summary)
        }
        Action::List => {
            let all = describe(&mut cluster, None).context("cannot list the users")?;
            let rows = all.iter().map(|row| [row.user.clone(), row.mechanism.into(), row.iterations.to_string()]);
            output.print(&all, Table::new(["USER", "MECHANISM", ">ITERATIONS"], rows))
        }
        Action::Delete { user, if_exists } => {
            let deleted = delete(&mut cluster, &user).with_context(|| format!("cannot delete the user {user:?}"))?;
            ensure!(deleted || if_exists, "there is no user {user:?}; see `spool user list`");
            let summary = if deleted { "Deleted the user" } else { "There is no user" };
            output.print(&json!({ "user": user, "deleted": deleted }), format!("{summary} {}.", printable(&user)))
        }
    }
}

/// Returns whether the user existed.
fn delete(cluster: &mut Cluster, user: &str) -> Result<bool, ClientError> {
    let credentials = describe(cluster, Some(user))?;
    for credential in &credentials {
        let old = ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(credential.code);
        match alter(cluster, &AlterUserScramCredentialsRequest::default().with_deletions(vec![old])) {
            // An earlier attempt succeeded, but its response was lost.
            Err(error) if error.code() == Some(ResponseError::ResourceNotFound) => {}
            outcome => outcome?,
        }
    }
    Ok(!credentials.is_empty())
}

/// Kafka takes only one change for a user in each request.
fn alter(cluster: &mut Cluster, request: &AlterUserScramCredentialsRequest) -> Result<(), ClientError> {
    cluster.retry(|cluster| {
        let response = cluster.send(Route::Any, request)?;
        let result = only(&response.results)?;
        ClientError::check(result.error_code, result.error_message.as_deref())
    })
}

fn describe(cluster: &mut Cluster, user: Option<&str>) -> Result<Vec<Listed>, ClientError> {
    let users = user.map(|user| vec![UserName::default().with_name(text(user))]);
    let request = DescribeUserScramCredentialsRequest::default().with_users(users);
    let response = cluster.retry(|cluster| cluster.send(Route::Any, &request))?;
    ClientError::check(response.error_code, response.error_message.as_deref())?;
    let mut all = Vec::new();
    for result in response.results.iter().filter(|result| result.error_code != ResponseError::ResourceNotFound.code()) {
        ClientError::check(result.error_code, result.error_message.as_deref())?;
        all.extend(result.credential_infos.iter().map(|info| Listed {
            user: result.user.to_string(),
            mechanism: Scram::from_code(info.mechanism).map_or("unknown", Scram::name),
            iterations: info.iterations,
            code: info.mechanism,
        }));
    }
    all.sort_by_key(|row| (row.user.clone(), row.code));
    Ok(all)
}

fn ask_for_password() -> Result<String> {
    if !io::stdin().is_terminal() {
        return read_line();
    }
    let password = ask_unseen("New password: ")?;
    ensure!(ask_unseen("Once more: ")? == password, "the two passwords differ");
    Ok(password)
}

fn ask_unseen(prompt: &str) -> Result<String> {
    let usual = match tcgetattr(io::stdin()) {
        Ok(mode) => mode,
        Err(error) => bail!("cannot hide what is typed: {error}; use --password-file"),
    };
    let set = |mode| tcsetattr(io::stdin(), OptionalActions::Now, mode).ok();
    let mut hidden = usual.clone();
    hidden.local_modes = usual.local_modes & !LocalModes::ECHO | LocalModes::ECHONL;
    set(&hidden);
    let line = write!(io::stderr(), "{prompt}").map_err(Into::into).and_then(|()| read_line());
    set(&usual);
    line
}

fn read_line() -> Result<String> {
    let mut line = String::new();
    io::stdin().lock().take(2 * MAX_PASSWORD_BYTES as u64).read_line(&mut line).context("cannot read the password")?;
    let password = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(!password.is_empty(), "the password is empty; write it to standard input, or give --password-file");
    ensure!(password.len() <= MAX_PASSWORD_BYTES, "the password has more than {MAX_PASSWORD_BYTES} bytes");
    Ok(password.to_owned())
}

fn parse_scram(text: &str) -> Result<Scram, &'static str> {
    match text.parse() {
        Ok(Mechanism::Scram(scram)) => Ok(scram),
        _ => Err("use SCRAM-SHA-256 or SCRAM-SHA-512; the users of PLAIN are in the broker's settings"),
    }
}

fn parse_iterations(text: &str) -> Result<u32, String> {
    let allowed = Scram::ITERATIONS;
    (text.parse().ok().filter(|count| allowed.contains(count)))
        .ok_or_else(|| format!("use a number from {} to {}", allowed.start(), allowed.end()))
}
