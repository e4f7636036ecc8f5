// Saves each choice as it is made, in order. Without this, the form still saves on Next.
const form = document.querySelector("form");
let saving = Promise.resolve();

form?.addEventListener("input", () => {
  saving = saving.then(async () => {
    const body = new URLSearchParams(new FormData(form));
    const response = await fetch(form.action, { method: "POST", body, keepalive: true }).catch(() => null);
    document.getElementById("status").textContent = response?.ok ? "Saved." : "Not saved: the server can't be reached. Keep this page open.";
  });
});
