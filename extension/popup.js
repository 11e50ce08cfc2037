async function listArms() {
  const byTicket = new Map(Object.values(await arms.get()).map((arm) => [arm.ticket, arm]));
  const rows = [...byTicket.values()].map(({ ticket, kind, rpId, account }) => {
    const row = document.createElement("p");
    const button = Object.assign(document.createElement("button"), { textContent: "Disarm", onclick: () => disarm(ticket) });
    const purpose = kind == "enrol" ? "add a passkey for" : "sign in to";
    row.append(`Armed to ${purpose} ${rpId}${account ? ` as ${account}` : ""}.`, button);
    return row;
  });
  document.getElementById("arms").replaceChildren(...(rows.length ? rows : ["No tab is armed."]));
}

document.getElementById("server").textContent = SERVER;
arms.onChanged.addListener(listArms);
listArms();
