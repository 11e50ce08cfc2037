const say = (text) => (document.getElementById("status").textContent = text);

async function post(path, body = {}) {
  const answer = await fetch(path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
  const value = await answer.json();
  if (!answer.ok) throw new Error(JSON.stringify(value.detail));
  return value;
}

function onPress(id, act) {
  document.getElementById(id)?.addEventListener("click", () => act().catch((error) => say(`${error.name}: ${error.message}`)));
}

onPress("join", async () => {
  const options = await post("/join/options", { name: document.getElementById("name").value });
  await post("/join", await navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(options) }));
  say("Passkey added.");
});

onPress("login", async () => {
  const options = await post("/login/options");
  say("Waiting for your passkey…");
  await post("/login", await navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options) }));
  location.assign("/report");
});
