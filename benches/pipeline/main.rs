//! Measures the real binary beside its peers. Linux only, since it reads `/proc`.
//!
//!     cargo bench --bench pipeline                  every scenario but `soak`
//!     cargo bench --bench pipeline -- reference     only those named
//!
//! `SPANSEAL` names another binary to measure, and `BENCH_PEERS=0` leaves the peers out.

mod client;
mod load;
mod postgres;
mod scenarios;
mod servers;
mod sink;

use scenarios::SCENARIOS;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let mut chosen: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if chosen.is_empty() {
        chosen = SCENARIOS.iter().map(|name| name.to_string()).collect();
    }
    let cpus = std::fs::read_to_string("/proc/cpuinfo")?;
    let model =
        cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": ")).unwrap_or_default().1;
    println!("{model}, {} cores", std::thread::available_parallelism()?);
    for name in chosen {
        scenarios::run(&name).await?;
    }
    Ok(())
}
