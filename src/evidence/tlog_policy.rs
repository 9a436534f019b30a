//! C2SP `tlog-policy`: which logs and witnesses a client believes.

use std::collections::HashMap;
use std::str::FromStr;

use super::checkpoint::decimal;
use super::{Error, KeyRole, NoteKey, SignedCheckpoint, Unmet, Witnessed};

/// A parsed policy file.
#[derive(Clone, Debug)]
pub struct TlogPolicy {
    logs: Vec<NoteKey>,
    /// In the order of the file, so members come before their group.
    voters: Vec<Voter>,
    quorum: Option<usize>,
}

/// What is wrong with a policy file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct PolicyError {
    line: usize,
    problem: &'static str,
}

#[derive(Clone, Debug)]
enum Voter {
    Witness(NoteKey),
    Group { needed: usize, members: Vec<usize> },
}

#[derive(Default)]
struct Parser<'a> {
    logs: Vec<NoteKey>,
    voters: Vec<Voter>,
    /// Each name's place in `voters`, and whether a group has it already.
    names: HashMap<&'a str, (usize, bool)>,
    quorum: Option<Option<usize>>,
}

impl TlogPolicy {
    /// The witnesses that cosigned, if a listed log signed and the quorum holds.
    pub fn check(&self, note: &SignedCheckpoint) -> Result<Vec<Witnessed>, Error> {
        if !self.logs.iter().any(|log| log.name == note.checkpoint.origin && note.is_signed_by(log.key)) {
            return Err(Unmet::Policy("the checkpoint is not from a log that it lists").into());
        }
        let mut witnessed = Vec::new();
        let mut holds = Vec::new();
        for voter in &self.voters {
            holds.push(match voter {
                Voter::Witness(key) => {
                    let time = note.cosigned_at(key)?;
                    witnessed
                        .extend(time.map(|unix_seconds| Witnessed { name: key.name.clone(), unix_seconds }));
                    time.is_some()
                }
                Voter::Group { needed, members } => {
                    members.iter().filter(|&&member| holds[member]).count() >= *needed
                }
            });
        }
        if self.quorum.is_some_and(|quorum| !holds[quorum]) {
            return Err(Unmet::Policy("too few of its witnesses have cosigned the checkpoint").into());
        }
        Ok(witnessed)
    }
}

impl FromStr for TlogPolicy {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        let mut parser = Parser::default();
        for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
            parser.line(line).map_err(|problem| PolicyError { line: index + 1, problem })?;
        }
        let quorum = parser.quorum.ok_or(PolicyError {
            line: text.lines().count() + 1,
            problem: "a `quorum` line is needed, even if only `quorum none`",
        })?;
        Ok(Self { logs: parser.logs, voters: parser.voters, quorum })
    }
}

impl<'a> Parser<'a> {
    fn line(&mut self, line: &'a str) -> Result<(), &'static str> {
        if line.contains(|c: char| c.is_ascii_control() && c != '\t') {
            return Err("it has a control character");
        }
        match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            [first, ..] if first.starts_with('#') => {}
            ["log", vkey] | ["log", vkey, _] => {
                let log =
                    NoteKey::parse(vkey, KeyRole::Log).ok_or("this is not a log's Ed25519 verifier key")?;
                if self.logs.iter().any(|other| other.key == log.key) {
                    return Err("two logs share this key");
                }
                self.logs.push(log);
            }
            ["witness", name, vkey] | ["witness", name, vkey, _] => {
                let witness = NoteKey::parse(vkey, KeyRole::Witness)
                    .ok_or("this is not a witness's Ed25519 verifier key")?;
                if self
                    .voters
                    .iter()
                    .any(|voter| matches!(voter, Voter::Witness(other) if other.key == witness.key))
                {
                    return Err("two witnesses share this key");
                }
                self.define(name, Voter::Witness(witness))?;
            }
            ["group", name, needed, ref members @ ..] => {
                let members = members.iter().map(|name| self.enlist(name)).collect::<Result<Vec<_>, _>>()?;
                let needed = match needed {
                    "any" => 1,
                    "all" => members.len(),
                    number => decimal(number).and_then(|number| number.try_into().ok()).unwrap_or(0),
                };
                if !(1..=members.len()).contains(&needed) {
                    return Err("a group needs `any`, `all` or a number from 1 to that of its members");
                }
                self.define(name, Voter::Group { needed, members })?;
            }
            ["quorum", _] if self.quorum.is_some() => return Err("there can be only one quorum"),
            ["quorum", "none"] => self.quorum = Some(None),
            ["quorum", name] => {
                let (voter, _) = self.names.get(name).ok_or("the quorum is not defined above")?;
                self.quorum = Some(Some(*voter));
            }
            _ => {
                return Err(
                    "expected `log KEY`, `witness NAME KEY`, `group NAME N MEMBER...` or `quorum NAME`",
                );
            }
        }
        Ok(())
    }

    fn define(&mut self, name: &'a str, voter: Voter) -> Result<(), &'static str> {
        if name == "none" || self.names.insert(name, (self.voters.len(), false)).is_some() {
            return Err("this name is taken");
        }
        self.voters.push(voter);
        Ok(())
    }

    fn enlist(&mut self, name: &str) -> Result<usize, &'static str> {
        let (voter, enlisted) = self.names.get_mut(name).ok_or("a member is not defined above")?;
        if std::mem::replace(enlisted, true) {
            return Err("a name can be a member only once");
        }
        Ok(*voter)
    }
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::SigningKey;

    use super::*;
    use crate::evidence::{Checkpoint, Hash};

    fn key(seed: u8) -> SigningKey {
        SigningKey::from_bytes(&[seed; 32])
    }

    /// A log with seed 0 and the witnesses `w1` to `w4`, then `rest`.
    fn policy(rest: &str) -> Result<TlogPolicy, PolicyError> {
        let vkey = |name: &str, role, seed| NoteKey::new(name, role, key(seed).verifying_key().into());
        let mut text = format!("\u{feff}# ours\r\nlog {}\r\n", vkey("log", KeyRole::Log, 0));
        for seed in 1..=4 {
            text += &format!(" witness\tw{seed} {}\n", vkey(&format!("w{seed}"), KeyRole::Witness, seed));
        }
        (text + rest).parse()
    }

    fn note(origin: &str, signer: u8, witnesses: &[u8]) -> SignedCheckpoint {
        let mut note = Checkpoint { origin: origin.into(), size: 1, root: Hash::of("") }.sign(&key(signer));
        for &seed in witnesses {
            note.signatures.push(note.cosign(&format!("w{seed}"), &key(seed), 1));
        }
        note
    }

    #[test]
    fn a_quorum_counts_each_listed_witness_once() {
        let policy = policy("group two 2 w1 w2 w3\ngroup both all two w4\nquorum both").unwrap();
        assert_eq!(policy.check(&note("log", 0, &[1, 3, 4, 9])).unwrap().len(), 3);
        for too_few in [&[1, 2, 3][..], &[1, 1, 4], &[1, 4, 9], &[]] {
            assert!(policy.check(&note("log", 0, too_few)).is_err(), "{too_few:?}");
        }
        assert!(policy.check(&note("another", 0, &[1, 3, 4])).is_err());
        assert!(policy.check(&note("log", 9, &[1, 3, 4])).is_err());
    }

    #[test]
    fn a_policy_that_could_mislead_is_refused() {
        assert!(policy("quorum none").is_ok());
        for rest in [
            "",
            "quorum w5",
            "quorum w1\nquorum none",
            "group g 0 w1\nquorum g",
            "group g all\nquorum g",
            "group g 3 w1 w2\nquorum g",
            "group g 2 w1 w1\nquorum g",
            "group w1 any w2\nquorum w1",
            "group g any none\nquorum g",
        ] {
            assert!(policy(rest).is_err(), "{rest}");
        }
    }
}
