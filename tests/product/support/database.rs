//! A fresh PostgreSQL database for each site, when `TEST_POSTGRES` names a server.

use std::path::Path;
use std::process::{Command, Output};

/// It is dropped with this value.
pub struct Database {
    /// `postgres://user@host:port`, for a user who may create databases.
    server: String,
    name: String,
}

impl Database {
    pub fn from_environment() -> Option<Self> {
        let server = std::env::var("TEST_POSTGRES").ok()?;
        let name = format!("spanseal_test_{:016x}", fastrand::u64(..));
        let created = psql(&format!("{server}/postgres"), &format!("CREATE DATABASE {name}"));
        assert!(created.status.success(), "{created:?}");
        Some(Self { server, name })
    }

    pub fn url(&self) -> String {
        format!("{}/{}", self.server, self.name)
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        let done = psql(&self.url(), sql);
        assert!(done.status.success(), "{done:?}");
    }

    /// Loads a plain SQL dump.
    #[track_caller]
    pub fn restore(&self, dump: &Path) {
        let options = ["-X", "-q", "--single-transaction", "-v", "ON_ERROR_STOP=1", "-d", &self.url(), "-f"];
        let done = Command::new("psql").args(options).arg(dump).output().unwrap();
        assert!(done.status.success(), "{done:?}");
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        psql(&format!("{}/postgres", self.server), &format!("DROP DATABASE {} WITH (FORCE)", self.name));
    }
}

fn psql(url: &str, sql: &str) -> Output {
    Command::new("psql")
        .args(["-X", "-q", "-A", "-t", "-c", sql, url])
        .output()
        .expect("psql must be installed")
}
