const element = (id) => document.getElementById(id);
const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const download = (id) => fromBase64(element(id).getAttribute("href").split(",")[1]);
const encode = (text) => new TextEncoder().encode(text);
const decode = (bytes) => new TextDecoder().decode(bytes);
const joined = (...parts) => Uint8Array.from(parts.flatMap((part) => Array.from(part)));

const envelope = JSON.parse(decode(download("envelope-file")));
const original = { evidence: download("evidence-file"), statement: fromBase64(envelope.payload), changed: 0 };
const verdictAt = decode(original.evidence).indexOf("diverged"); // Only ASCII comes before the first verdict.
const checksumIn = (statement) => JSON.parse(decode(statement)).subject[0].digest.sha256;

async function sha256(bytes) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

async function isSigned(statement) {
  const key = await crypto.subtle.importKey("raw", fromBase64(element("evidence").dataset.key), "Ed25519", false, ["verify"]);
  const header = encode(`DSSEv1 ${envelope.payloadType.length} ${envelope.payloadType} ${statement.length} `);
  return crypto.subtle.verify("Ed25519", key, fromBase64(envelope.signatures[0].sig), joined(header, statement));
}

function corrupted() {
  const evidence = original.evidence.slice();
  evidence[verdictAt] ^= 1;
  return { ...original, evidence, changed: 1 };
}

async function forged() {
  const { evidence: was, statement } = original;
  const evidence = joined(was.slice(0, verdictAt), encode("same"), was.slice(verdictAt + "diverged".length));
  const rewritten = decode(statement).replace(checksumIn(statement), await sha256(evidence));
  return { evidence, statement: encode(rewritten), changed: "same".length };
}

function tag(id, tone, text) {
  Object.assign(element(id), { className: `tag ${tone}`, textContent: text });
}

function show({ evidence, statement, changed }) {
  const part = (start, end) => decode(evidence.slice(start, end));
  const mark = Object.assign(document.createElement("mark"), { textContent: part(verdictAt, verdictAt + changed) });
  element("excerpt").replaceChildren(part(0, verdictAt), mark, part(verdictAt + changed, verdictAt + 60), "…");
  element("recorded").textContent = checksumIn(statement);
  element("computed").textContent = "not yet";
  tag("checksum", "plain", "not checked");
  tag("signature", "plain", "not checked");
  element("judgement").textContent = "Nothing has been checked yet.";
}

async function verify(state) {
  const computed = await sha256(state.evidence);
  const matches = computed === checksumIn(state.statement);
  const signed = await isSigned(state.statement).catch(() => null);
  show(state);
  element("computed").textContent = computed;
  tag("checksum", ...(matches ? ["passed", "matches"] : ["failed", "does not match"]));
  if (signed === null) tag("signature", "unknown", "this browser cannot check Ed25519");
  else tag("signature", ...(signed ? ["passed", "valid"] : ["failed", "invalid"]));
  element("judgement").textContent =
    !matches ? "Rejected. One changed byte gives another SHA-256, so the checksum catches it."
    : signed === null ? "Not verified. The checksum matches, but that shows nothing without the signature."
    : !signed ? "Rejected. Whoever can edit the evidence can hash it again, so the checksum matches. Only the signature catches it."
    : "Accepted. These are the very bytes that were signed.";
}

let state = original;
let queue = Promise.resolve(); // Clicks take effect in order, though hashing is asynchronous.
const changes = { recompute: () => state, corrupt: corrupted, forge: forged, restore: () => original };
for (const [id, change] of Object.entries(changes)) {
  element(id).onclick = () => {
    queue = queue.then(change).then((next) => verify((state = next))).catch(() => {
      element("judgement").textContent = "Not verified. Browsers compute SHA-256 only for a page that is opened from disk or over HTTPS.";
    });
  };
}
show(state);
