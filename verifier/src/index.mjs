// What verify.mjs exports.

export { verify, verifyFile, verifyFiles, verifyManifest, verifyPart } from "./api.mjs";
export { looksLikeManifest } from "./encodings.mjs";
export { nameOf } from "./manifests.mjs";
export { isRecorded } from "./receipts.mjs";
export { acceptTogether, continuationFinder, splitTools } from "./requirements.mjs";
export { compareRevisions } from "./revisions.mjs";
export {
  REASONS,
  UNSAFE,
  coverageOf,
  isOkOrError,
  judgement,
  matcher,
  ran,
  ranAfterRefusal,
} from "./ruleset.mjs";
export {
  HEADINGS,
  LIMITS,
  ORDER_NOT_PROVEN,
  PART_ONLY,
  asText,
  describeBlindSpots,
  describeCoverage,
  explain,
  printable,
  toolLabel,
  unordered,
} from "./wording.mjs";
