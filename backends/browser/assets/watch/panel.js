// On a reporter's device: a small panel that says what has been seen, and saves it when they ask.

const SAVE_WARNING =
  "The file holds this page's address, your browser and GPU, the app's error messages, and the shader and the tensors " +
  "of the first finding. Tensors may be a model's weights, or personal data such as your text or pictures.\n\n" +
  "Nothing is sent anywhere. Save it?";

function showPanel(collector) {
  const panel = document.createElement("div");
  const [status, button] = ["span", "button"].map((tag) => document.createElement(tag));
  panel.style.cssText = "all: initial; position: fixed; right: 8px; bottom: 8px; z-index: 2147483647; padding: 8px;" +
    "background: white; color: black; border: 1px solid gray; font: 14px sans-serif";
  panel.attachShadow({ mode: "open" }).append(status, " ", button);
  button.textContent = "Save for nanproof";
  button.onclick = async () => {
    if (!confirm(SAVE_WARNING)) return;
    const href = URL.createObjectURL(new Blob([await collector.finalText()], { type: "application/json" }));
    Object.assign(document.createElement("a"), { href, download: SETTINGS.file }).click();
  };

  const update = () => {
    const total = (count) => [...collector.scopes.values()].reduce((sum, scope) => sum + count(scope), 0);
    const watched = total((scope) => Object.values(scope.watched).reduce((sum, passes) => sum + passes, 0));
    const found = total((scope) => scope.findings.filter((finding) => finding.used).length);
    status.textContent = `Passes watched: ${watched}. Findings: ${found}.${total((scope) => scope.pending) ? " Still working." : ""}`;
    if (!panel.isConnected) document.body?.after(panel);
  };
  setInterval(update, 250);
}
