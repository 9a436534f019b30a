//! Reads someone else's ledger through their API.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::LedgerSource;
use crate::archive::logs::Log;
use crate::config::ClientTls;
use crate::evidence::{LedgerEntry, ReceiptId};
use crate::net::client::{Answer, BlockingClient};

const MAX_REPLY: usize = 4 << 20;

pub(crate) struct RemoteLedger {
    /// It ends in `/api/trust/`.
    base: Url,
    client: BlockingClient,
}

impl RemoteLedger {
    /// `url` is the API's address, or that of anything under its `/api/trust`.
    pub(crate) fn new(url: &str, tls: &ClientTls) -> anyhow::Result<Self> {
        let mut base: Url = url.parse().context("the URL must begin with http:// or https://")?;
        let path = base.path().to_owned();
        let prefix = path.rsplit_once("/api/trust").map_or(&*path, |(prefix, _)| prefix);
        base.set_path(&format!("{}/api/trust/", prefix.trim_end_matches('/')));
        Ok(Self { client: BlockingClient::new(&base, tls, Duration::from_secs(30))?, base })
    }

    fn get(&self, path: &str, query: &[(&str, &str)]) -> anyhow::Result<Vec<u8>> {
        let mut url = self.base.join(path)?;
        url.query_pairs_mut().extend_pairs(query);
        let Answer { status, body } = self.client.get(url, MAX_REPLY)?;
        ensure!(status.is_success(), "the server answered {status}; give the address of the issuer's API");
        Ok(body)
    }
}

impl LedgerSource for RemoteLedger {
    fn logs(&self) -> anyhow::Result<Vec<Log>> {
        #[derive(Deserialize)]
        struct Listing {
            logs: Vec<Log>,
        }
        Ok(parse::<Listing>(&self.get("ledger", &[])?)?.logs)
    }

    fn entries(&self, _: u32, origin: &str, start: u64, count: usize) -> anyhow::Result<Vec<LedgerEntry>> {
        #[derive(Deserialize)]
        struct Page {
            entries: Vec<String>,
        }
        let (start, count) = (start.to_string(), count.to_string());
        let page = self.get("ledger/entries", &[("origin", origin), ("start", &start), ("count", &count)])?;
        let entry =
            |hex| const_hex::decode_to_array(hex).map(LedgerEntry).context("an entry is not 68 bytes in hex");
        parse::<Page>(&page)?.entries.into_iter().map(entry).collect()
    }

    fn receipt(&self, id: ReceiptId) -> anyhow::Result<Vec<u8>> {
        self.get(&format!("receipt/{id}"), &[])
    }
}

fn parse<T: DeserializeOwned>(reply: &[u8]) -> anyhow::Result<T> {
    serde_json::from_slice(reply).context("the reply is not that of a spanseal API")
}
