//! A running `spanseal serve`.

use std::fs::File;
use std::io::{BufRead as _, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};

use opentelemetry_proto::tonic::trace::v1::Span;
use ureq::http::HeaderMap;

use super::{Site, request};

pub const PROTOBUF: (&str, &str) = ("content-type", "application/x-protobuf");
pub const JSON: (&str, &str) = ("content-type", "application/json");

/// The arguments that give a server ports of its own.
pub const SERVE: &str = "serve --grpc 127.0.0.1:0 --http 127.0.0.1:0 --api 127.0.0.1:0";

/// It is killed when dropped. Its log is the site's `server.log`.
pub struct Server {
    child: Child,
    pub grpc: String,
    pub http: String,
    pub api: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Site {
    #[track_caller]
    pub fn serve(&self, arguments: &str) -> Server {
        self.start(self.command(&format!("{SERVE} {arguments}")))
    }

    #[track_caller]
    pub fn start(&self, mut command: Command) -> Server {
        let log = File::options().create(true).append(true).open(self.path("server.log")).unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let mut addresses =
            line.split_whitespace().filter_map(|word| Some(word.split_once('=')?.1.to_owned()));
        let mut next = || addresses.next().unwrap_or_default();
        let server = Server { child, grpc: next(), http: next(), api: next() };
        assert!(!server.api.is_empty(), "the server did not start: {}", self.read("server.log"));
        server
    }
}

impl Server {
    /// Sends spans, which must all be acknowledged.
    #[track_caller]
    pub fn send(&self, spans: &[Span]) {
        let reply = self.post("/v1/traces", &[PROTOBUF], &request(spans));
        assert_eq!((reply.status, reply.text()), (200, String::new()));
    }

    #[track_caller]
    pub fn post(&self, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        http("POST", &format!("http://{}{path}", self.http), headers, body).unwrap()
    }

    /// Asks the API.
    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        http("GET", &format!("http://{}{path}", self.api), &[], &[]).unwrap()
    }

    /// The sample with this name and labels, without `spanseal_`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let page = self.get("/metrics").text();
        page.lines()
            .find_map(|line| line.strip_prefix(&format!("spanseal_{name} ")))
            .expect(&page)
            .parse()
            .unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {}", self.pid())])
                .status()
                .unwrap()
                .success()
        );
    }

    /// How the process ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn wait(mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("{}", self.text()))
    }
}

pub fn http(method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Reply, ureq::Error> {
    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let request = ureq::http::Request::builder().method(method).uri(url);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response =
        if method == "GET" { agent.run(request.body(())?) } else { agent.run(request.body(body)?) };
    let (head, mut body) = response?.into_parts();
    Ok(Reply { status: head.status.as_u16(), headers: head.headers, body: body.read_to_vec()? })
}
