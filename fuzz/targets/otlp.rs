//! Whatever request is accepted, in JSON or protobuf, its runs seal, verify and open, and its copy can be read.

#![no_main]

use std::cell::RefCell;

use spanseal::error::RunError;
use spanseal::evidence::{Timestamp, Trust, verify};
use spanseal::{Config, Encoding, Error, Recorder, Sealer, Signal, Store};

/// A store serves this many inputs, so that it stays small.
const USES: u32 = 300;

struct Site {
    store: Store,
    recorder: Recorder,
    sealer: Sealer,
    uses: u32,
    _folder: tempfile::TempDir,
}

thread_local!(static SITE: RefCell<Option<Site>> = const { RefCell::new(None) });

libfuzzer_sys::fuzz_target!(|request: &[u8]| {
    SITE.with_borrow_mut(|site| {
        site.take_if(|site| site.uses == USES);
        site.get_or_insert_with(Site::new).try_request(request);
    });
});

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open_or_create(Config::in_folder(folder.path())).unwrap();
        let (recorder, sealer) = (Recorder::new(&store).unwrap(), Sealer::new(&store).unwrap());
        Self { store, recorder, sealer, uses: 0, _folder: folder }
    }

    fn try_request(&mut self, request: &[u8]) {
        self.uses += 1;
        let encoding = if request.starts_with(b"{") { Encoding::Json } else { Encoding::Protobuf };
        for signal in Signal::ALL {
            let recorded = match self.recorder.record(signal, encoding, request) {
                Err(Error::BadRequest(_)) => continue,
                result => result.unwrap(),
            };
            self.sealer.seal(&recorded.runs).unwrap();
            recorded.runs.iter().for_each(|run| self.check(&run.to_string()));
            for copy in &recorded.scrubbed {
                let again = self.recorder.record(signal, Encoding::Protobuf, copy).unwrap();
                assert_eq!(again.refused, 0);
            }
        }
    }

    fn check(&self, run: &str) {
        let bundle = match self.store.bundle(run) {
            // The trace has no call, decision or agent.
            Err(Error::Run(RunError::NotFound(_))) => return,
            bundle => bundle.unwrap(),
        };
        verify(bundle.to_json().as_bytes(), &Trust::default(), Timestamp::now()).unwrap();
        match self.store.disclose(run, bundle.params.call_count, &[]) {
            Err(Error::Run(RunError::NoSuchField { .. })) => {}
            opened => drop(
                verify(opened.unwrap().to_json().as_bytes(), &Trust::default(), Timestamp::now()).unwrap(),
            ),
        }
    }
}
