import { askRelay } from "/arm/relay.js";

function say(text, { install = false } = {}) {
  document.getElementById("arm-status").textContent = text;
  document.getElementById("arm-install").hidden = !install;
}

async function arm() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (!ticket) return say("This link has no ticket. Open the whole armUrl, with the part after #.");
  const reply = await askRelay("arm", { ticket });
  if (!reply) return say("Not armed: this browser does not have the Nightdesk extension.", { install: true });
  if (reply.state !== "ok") return say(`Not armed. ${reply.because}`, { install: reply.code === "other_server" });
  say(`Armed for ${reply.rpId}.`);
  // The broker names the destination. Anybody could have edited the fragment.
  location.replace(reply.to);
}

addEventListener("hashchange", arm);
arm();
