// The browser's side of the owner's own passkey. Bytes travel as base64url.

export class PasskeyFailure extends Error {}

const REASONS = {
  NotAllowedError: "The passkey prompt was cancelled or timed out, or this device has none of your passkeys. Nothing was changed.",
  InvalidStateError: "This device already holds one of your passkeys.",
};
const bytes = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (one) => one.charCodeAt(0));
const text = (buffer) => btoa(String.fromCharCode(...new Uint8Array(buffer))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const withId = (one) => ({ ...one, id: bytes(one.id) });

async function ceremony(method, options, fields) {
  if (!navigator.credentials) throw new PasskeyFailure("This browser has no passkeys. Open this page in another.");
  const publicKey = { ...options, challenge: bytes(options.challenge) };
  const { id, type, response } = await navigator.credentials[method]({ publicKey }).catch((error) => {
    throw new PasskeyFailure(REASONS[error.name] ?? `The browser could not use a passkey: ${error.message}`);
  });
  const parts = Object.fromEntries(["clientDataJSON", ...fields].map((name) => [name, text(response[name])]));
  return JSON.stringify({ id, rawId: id, type, response: { ...parts, transports: response.getTransports?.() } });
}

export const assertion = (options) =>
  ceremony("get", { ...options, allowCredentials: options.allowCredentials.map(withId) }, ["authenticatorData", "signature"]);

export const attestation = (options) =>
  ceremony("create", { ...options, user: withId(options.user), excludeCredentials: options.excludeCredentials.map(withId) }, ["attestationObject"]);
