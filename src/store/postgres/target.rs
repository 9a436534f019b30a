//! Where the database is and how to log in: a libpq URL, and the variables that stand in for its secrets.

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::session::{SHORT_TIMEOUT, explain};
use super::tls::Tls;
use crate::config::{ConfigError, Secret};

/// The parameters that the driver leaves to us.
const TLS_PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

pub(super) struct Target {
    pub(super) config: Config,
    pub(super) tls: Tls,
}

impl Target {
    /// No error quotes the URL.
    pub(super) fn parse(
        Secret(url): &Secret,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let wrong = |problem: &str| ConfigError::at("store", problem);
        let url = url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(wrong(
                "it must be a URL like postgres://user@host/database; for the embedded store, leave it out and use --data",
            ));
        }
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        // If a password has an unescaped `@`, its second half would be taken for the host, and be shown in
        // messages.
        if address.matches('@').count() > 1 || query.contains('@') {
            return Err(wrong(
                "write `@` as %40 and `?` as %3F in a name or password, or put the password in PGPASSWORD",
            ));
        }
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let (ours, theirs): (Vec<_>, Vec<_>) = pairs
            .partition(|pair| pair.split_once('=').is_some_and(|(key, _)| TLS_PARAMETERS.contains(&key)));
        let mut config: Config = format!("{address}?{}", theirs.join("&")).parse().map_err(|error| {
            match query.contains("password=") {
                true => wrong("the URL cannot be read; percent-encode the password, or put it in PGPASSWORD"),
                false => wrong(&explain(&error)),
            }
        })?;
        if config.get_hosts().is_empty() {
            return Err(wrong("the URL names no host; write postgres://user@host/database"));
        }

        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        if let (None, Some(user)) = (config.get_user(), variable("PGUSER")) {
            config.user(user);
        }
        if let (None | Some([]), Some(password)) = (config.get_password(), variable("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("spanseal");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(SHORT_TIMEOUT / 2);
        }

        let [mode, roots, certificate, key] = TLS_PARAMETERS.map(|name| {
            let given = ours.iter().rev().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
            given
                .map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned())
                .or_else(|| variable(&format!("PG{}", name.to_uppercase())))
        });
        let tls = Tls::new(mode.as_deref(), roots, certificate, key)
            .map_err(|error| wrong(&format!("{error:#}")))?;
        Ok(Self { config, tls })
    }

    /// Where the database is, without any secret, for use in messages.
    pub(super) fn place(&self) -> String {
        let ports = self.config.get_ports();
        let hosts = self.config.get_hosts().iter().enumerate().map(|(index, host)| match host {
            Host::Tcp(name) => format!("{name}:{}", ports.get(index).or(ports.first()).unwrap_or(&5432)),
            #[cfg(unix)]
            Host::Unix(folder) => folder.display().to_string(),
        });
        let name = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        format!("the database {name:?} at {}", hosts.collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Target, ConfigError> {
        Target::parse(&Secret(url.into()), |name| (name == "PGPASSWORD").then(|| "from the variable".into()))
    }

    #[test]
    fn the_urls_password_outranks_the_variable() {
        let password = |url| parse(url).unwrap().config.get_password().unwrap().to_vec();
        assert_eq!(password("postgres://app@db/evidence"), b"from the variable");
        assert_eq!(password("postgresql://app:a%40b/c@db/evidence?sslmode=disable"), b"a@b/c");
    }

    #[test]
    fn no_message_has_a_part_of_the_password() {
        for url in [
            "mysql://app:hunter2@db/evidence",
            "host=db password=hunter2",
            "postgres://app:a@hunter2@db/evidence",
            "postgres://app:a?hunter2@db/evidence",
            "postgres://app:hunter2/evidence",
            "postgres://db/evidence?password=a@hunter2",
            "postgres://db/evidence?password=a&hunter2=b",
            "postgres://app:hunter2@db/evidence?sslmode=strict",
            "postgres://app:hunter2@/evidence",
        ] {
            let message = parse(url).err().expect(url).to_string();
            assert!(
                message.starts_with("configuration, store: ") && !message.contains("hunter2"),
                "{message}"
            );
        }
        let target = parse("postgres://app:hunter2@one,two:5433/evidence").unwrap();
        assert_eq!(target.place(), "the database \"evidence\" at one:5432, two:5433");
    }
}
