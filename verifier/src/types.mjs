// The types that the verifier's parts share.

/**
 * @typedef {Uint8Array<ArrayBuffer>} Bytes
 * @typedef {any} Json Parsed JSON whose shape is not checked yet.
 * @typedef {(value: Json) => boolean} Test
 * @typedef {string | Uint8Array | object} Input Prefer bytes: an object cannot show duplicate keys.
 * @typedef {{ form: "json" | "text" | "bytes", sha256: string }} Commitment
 * @typedef {string | Commitment | null} Name
 * @typedef {string[] | Commitment | null} ToolList
 * @typedef {Map<Commitment, Json>} Opened The values that disclosures have opened.
 * @typedef {"confirmed" | "unconfirmed" | "altered" | "expired" | "wrong-key" | "short" |
 *   "unreadable"} Finding
 *
 * @typedef {object} Options
 * @property {string | string[]} [keys] PEM text of the issuer's keys; each may hold several.
 * @property {boolean} [checkIssuer] Makes `verify` insist on a confirmed issuer.
 * @property {Input} [receipt] A receipt or API envelope; the input is then a manifest file.
 * @property {string[]} [allow] The tools that the client agreed to.
 * @property {"safe"} [require] The verdict that the client insists on.
 * @property {string} [policy] The text of a C2SP tlog-policy file.
 * @property {Date} [now]
 *
 * @typedef {1 | 2} Version The version of a manifest, and of the ruleset that judges it.
 * @typedef {{ format: string, run_id: string, revision: number, supersedes: string | null,
 *   service: Name, root: string, call_count: number, declared_calls: number | null,
 *   allowed_tools: ToolList, allowed_tools_source: string | null, approval_required: ToolList,
 *   gaps: string[], _verify: object, client?: string | null,
 *   policy?: { name: string, since: string } | null, conversation?: string | null,
 *   continued_in?: string[], user?: Commitment | null, coverage?: string[],
 *   blind_spots?: string[] }} Header Version 1 lacks the optional keys.
 * @typedef {{ seq: number, tool: Name, server: Name, agent: Name, call_id: Name,
 *   started_at: string, ended_at: string, outcome: string, approved: boolean | null,
 *   arguments: Commitment | null, result: Commitment | null, error: Commitment | null,
 *   source: string, span_ids: string[], approver?: Commitment | null, refusal_ignored?: boolean,
 *   definition?: Commitment | null }} Call Version 1 lacks the optional keys.
 * @typedef {{ call_count: number, manifest_sha256: string, merkle_root: string, revision: number,
 *   run_id: string }} Params
 * @typedef {{ version: Version, params: Params, header: Header | null, calls: Call[],
 *   opened: Opened }} Run The header is null if the bundle has single calls.
 * @typedef {{ origin: string, size: bigint, index: bigint, text: string,
 *   signatures: { name: string, id: string, bytes: Bytes }[] }} Checkpoint
 * @typedef {{ name: string, id: string, type: number, key: Bytes }} NoteKey
 * @typedef {{ logs: NoteKey[], witnesses: Map<string, NoteKey>, quorum: string,
 *   groups: Map<string, { needed: number, members: string[] }> }} Policy
 *
 * @typedef {object} Evidence What a file proves, once every check of its integrity has passed.
 * @property {Json} receipt
 * @property {Run | null} run Null for a receipt alone.
 * @property {Checkpoint | null} checkpoint
 * @property {string[]} notes What could not be checked, in plain words.
 *
 * @typedef {object} Report
 * @property {0 | 1 | 2 | 3} status The exit status.
 * @property {Finding} finding
 * @property {string | null} problem Why the status is 1 or 2. Pass it through `printable`.
 * @property {boolean} valid
 * @property {boolean} issuerConfirmed
 * @property {string | null} signer SHA-256 of the signing key's SPKI DER.
 * @property {Evidence | null} evidence Null unless intact, current and not from another key.
 *
 * @typedef {object} Comparison
 * @property {Run} earlier
 * @property {Run} later
 * @property {boolean} alarm A call has vanished, or `wrongSupersedes`.
 * @property {boolean} wrongSupersedes The later revision claims to replace another receipt.
 * @property {Call[]} vanished
 * @property {Call[]} added
 * @property {{ call: Call, fields: string[] }[]} changed
 * @property {string[]} headerFields The keys whose values changed.
 * @property {{ from: string, to: string } | null} verdict Null if it did not change.
 */

export {};
