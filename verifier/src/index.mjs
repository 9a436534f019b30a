// What verify.mjs exports.

export { verify, verifyFile, verifyManifest } from "./api.mjs";
export { looksLikeManifest } from "./encodings.mjs";
export { nameOf } from "./manifests.mjs";
export { isRecorded } from "./receipts.mjs";
export { splitTools } from "./requirements.mjs";
export { compareRevisions } from "./revisions.mjs";
export { REASONS, UNSAFE, judgement, matcher, ran } from "./ruleset.mjs";
export { HEADINGS, LIMITS, asText, explain, printable, toolLabel } from "./wording.mjs";
